// Apidoc writes docs/reference/generated-api.md, the manual's page of routes and schemas, from the OpenAPI document.
//
// The words on that page come from the summaries of the routes and from the doc tags of the request and response types.
// Change them there, and then run "make generate".
package main

import (
	"log"
	"os"

	"github.com/sandbar-edge/sandbar/node/internal/api"
)

//go:generate go run .

// output is the page's path, as seen from this package, where "go generate" runs.
const output = "../../../docs/reference/generated-api.md"

func main() {
	if err := generate(); err != nil {
		log.Fatal(err)
	}
}

func generate() error {
	openAPI, err := api.Document()
	if err != nil {
		return err
	}
	text, err := render(openAPI)
	if err != nil {
		return err
	}
	return os.WriteFile(output, text, 0o644)
}
