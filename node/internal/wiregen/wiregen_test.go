package main

import (
	"strings"
	"testing"
)

// testDocument has a route with every kind of parameter, a list, and a route that has no JSON at all.
const testDocument = `{
  "paths": {
    "/v1/boxes/{name}/ports/{port}": {"put": {
      "operationId": "movePort",
      "parameters": [
        {"name": "port", "in": "path", "required": true, "schema": {"type": "integer"}},
        {"name": "name", "in": "path", "required": true, "schema": {"type": "string"}},
        {"name": "existing", "in": "query", "schema": {"type": "boolean"}},
        {"name": "dryRun", "in": "query", "schema": {"type": "boolean"}},
        {"name": "tag", "in": "query", "required": true,
         "schema": {"type": ["array", "null"], "items": {"type": "string"}}},
        {"name": "If-Match", "in": "header", "schema": {"type": "string"}}
      ],
      "requestBody": {"content": {"application/json": {"schema": {"$ref": "#/components/schemas/Move"}}}},
      "responses": {"201": {"content": {"application/json": {"schema": {"$ref": "#/components/schemas/Box"}}}}}
    }},
    "/v1/boxes": {"get": {
      "operationId": "listBoxes",
      "responses": {"200": {"content": {"application/json": {"schema": {"$ref": "#/components/schemas/Page"}}}}}
    }},
    "/v1/dump": {"get": {
      "operationId": "dump",
      "responses": {
        "200": {"content": {"application/octet-stream": {"schema": {"type": "string"}}}},
        "404": {"content": {"application/json": {"schema": {"$ref": "#/components/schemas/Move"}}}}
      }
    }}
  },
  "components": {"schemas": {
    "Box": {"required": ["createdAt", "exitCode"], "properties": {
      "createdAt": {"type": "string", "format": "date-time"},
      "exitCode": {"type": ["integer", "null"], "description": "Null while the box runs"},
      "logBytes": {"type": "integer"},
      "modes": {"type": ["array", "null"], "items": {"type": "string", "enum": ["a", "b"]}},
      "tokenUrl": {"type": "object", "additionalProperties": {"type": "string"}}
    }},
    "Move": {"required": ["from"], "properties": {
      "from": {"type": "string"},
      "extra": {"type": "object", "additionalProperties": true}
    }},
    "Page": {"properties": {
      "boxes": {"type": "array", "items": {"$ref": "#/components/schemas/Box"}},
      "nextCursor": {"type": "string"}
    }}
  }}
}`

func testAPI(t *testing.T) *api {
	t.Helper()
	api, err := readAPI([]byte(testDocument), []publicSchema{{schema: "Box", exportAs: "BoxInfo", doc: "is a box"}})
	if err != nil {
		t.Fatal(err)
	}
	return api
}

// wantCode checks that generated code has each snippet, whatever the white space.
func wantCode(t *testing.T, code []byte, snippets ...string) {
	t.Helper()
	squeeze := func(text string) string { return strings.Join(strings.Fields(text), " ") }
	for _, snippet := range snippets {
		if !strings.Contains(squeeze(string(code)), squeeze(snippet)) {
			t.Errorf("missing: %s\nin:\n%s", snippet, code)
		}
	}
}

func TestARouteOfTheDocumentGetsAFunctionInGo(t *testing.T) {
	code, err := goRoutes(testAPI(t))
	if err != nil {
		t.Fatal(err)
	}
	wantCode(t, code,
		`type MovePortQuery struct { DryRun bool Tag []string }`,
		`func MovePort(name string, port int, query MovePortQuery, body any) (r Request) {
			r.Method = "PUT"
			r.Path = "/v1/boxes/" + segment(name) + "/ports/" + strconv.Itoa(port)
			addQuery(&r, "dryRun", query.DryRun)
			addQueryList(&r, "tag", query.Tag)
			r.JSON = body`,
		`func ListBoxes() (r Request) { r.Method = "GET" r.Path = "/v1/boxes" r.ItemsKey = "boxes"`,
		`func Dump() (r Request) { r.Method = "GET" r.Path = "/v1/dump" return r }`,
	)
}

func TestARouteOfTheDocumentGetsATypedFunctionInTypeScript(t *testing.T) {
	wantCode(t, typescriptRoutes(testAPI(t)),
		`function movePort(name: string, port: number, query: { dryRun?: boolean; tag: string[] }, body: Move):
			Request<wire.BoxInfo>`,
		"path: `/v1/boxes/${segment(name)}/ports/${segment(String(port))}`, query, json: body }",
		"listBoxes(): Request<wire.BoxInfo[]> { return { method: \"GET\", path: `/v1/boxes`, itemsKey: \"boxes\" }",
		`function dump(): Request<void>`,
		`/** @internal */ export interface Move { extra?: unknown; from: string; }`,
	)
}

func TestARouteOfTheDocumentGetsATypedFunctionInPython(t *testing.T) {
	wantCode(
		t,
		pythonRoutes(testAPI(t)),
		`def move_port(name: str, port: int, body: _Move, *, dry_run: bool | None = None, tag: list[str]) ->
			Request[wire.BoxInfo]:
			return Request("PUT", f"/v1/boxes/{segment(name)}/ports/{port:d}", json=body,
			query={"dryRun": dry_run, "tag": tag}, result_type=wire.BoxInfo)`,
		`-> Request[list[wire.BoxInfo]]:
			return Request("GET", "/v1/boxes", result_type=wire.BoxInfo, items_key="boxes")`,
		`def dump() -> Request[None]`,
		`_Move = TypedDict("_Move", { "extra": NotRequired[Any], "from": str, })`,
	)
}

func TestAPublicTypeFollowsTheConventionsOfEachLanguage(t *testing.T) {
	api := testAPI(t)
	code, err := goTypes(api)
	if err != nil {
		t.Fatal(err)
	}
	wantCode(t, code,
		"// BoxInfo is a box. type BoxInfo struct { CreatedAt time.Time `json:\"createdAt\"`",
		"// Null while the box runs. ExitCode *int `json:\"exitCode\"`",
		"LogBytes int64 `json:\"logBytes,omitzero\"`",
		"TokenURL map[string]string",
	)
	wantCode(t, typescriptTypes(api), `exitCode: number | null; logBytes?: number; modes?: ("a" | "b")[];`)
	wantCode(t, pythonTypes(api),
		`@dataclass(frozen=True, kw_only=True) class BoxInfo:`,
		`created_at: datetime exit_code: int | None """Null while the box runs.""" log_bytes: int | None = None`,
		`__all__ = ["BoxInfo"]`,
	)
}

func TestAPublicTypeMustExistAndMayNeedNoPrivateType(t *testing.T) {
	for schema, want := range map[string]string{
		"Gone": "the document has no schema Gone",
		"Page": "the public Page.boxes needs Box",
	} {
		_, err := readAPI([]byte(testDocument), []publicSchema{{schema: schema}})
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("with %s public: got %v, want %q", schema, err, want)
		}
	}
}

func TestTheSynchronousClientLosesOnlyWhatIsAsynchronous(t *testing.T) {
	for module, want := range map[string]string{
		"async def f(x: AsyncIterator): await x.aclose()": "def f(x: Iterator): x.close()",
		"async with aclosing(r.aiter_bytes()) as b":       "with closing(r.iter_bytes()) as b",
		"async def __anext__(self): await anext(self)":    "def __next__(self): next(self)",
		"@asynccontextmanager":                            "@contextmanager",
		"-> AbstractAsyncContextManager[AsyncSandbox]":    "-> AbstractContextManager[Sandbox]",
		"from .._async_io import Pool":                    "from .._sync_io import Pool",
		"# already asynchronous, and awaited in a thread": "# already asynchronous, and awaited in a thread",
	} {
		_, got, _ := strings.Cut(string(toSynchronous([]byte(module))), "\n")
		if got != want {
			t.Errorf("%q became %q, want %q", module, got, want)
		}
	}
}
