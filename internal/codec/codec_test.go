package codec

import (
	"bytes"
	"testing"
	"time"
)

type older struct {
	Name string `json:"name"`
}

func TestAnUnknownFieldIsSkippedUnlessDecodingIsStrict(t *testing.T) {
	data, err := Marshal(map[string]any{"name": "box", "added": true})
	if err != nil {
		t.Fatal(err)
	}
	var got older
	if err := Unmarshal(data, &got); err != nil || got.Name != "box" {
		t.Errorf("got %+v, %v", got, err)
	}
	if UnmarshalStrict(data, &got) == nil || NewStrictDecoder(bytes.NewReader(data)).Decode(&got) == nil {
		t.Error("strict decoding accepted an unknown field")
	}
}

func TestInvalidUTF8AndNanosecondsSurvive(t *testing.T) {
	type message struct {
		Path string
		At   time.Time
	}
	sent := message{"caf\xe9", time.Unix(1e9, 123456789)}
	data, _ := Marshal(sent)
	var got message
	if err := Unmarshal(data, &got); err != nil || got.Path != sent.Path || !got.At.Equal(sent.At) {
		t.Errorf("got %+v, %v; want %+v", got, err, sent)
	}
}
