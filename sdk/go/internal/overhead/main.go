// Overhead times a run with the SDK and with a bare HTTP request. "sandbar-bench sdks" runs it.
package main

import (
	"context"
	"encoding/json"
	"io"
	"log"
	"net/http"
	"os"
	"strconv"
	"strings"
	"time"

	sandbar "github.com/sandbar-edge/sandbar/sdk/go"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func bare() json.RawMessage {
	request := must(
		http.NewRequest(
			"POST",
			os.Getenv("SANDBAR_URL")+"/v1/sandboxes/bench/run",
			strings.NewReader(`{"code": "6 * 7"}`),
		),
	)
	request.Header.Set("Authorization", "Bearer "+os.Getenv("SANDBAR_TOKEN"))
	response := must(http.DefaultClient.Do(request))
	defer response.Body.Close()
	var answer struct{ Result json.RawMessage }
	must(0, json.Unmarshal(must(io.ReadAll(response.Body)), &answer))
	return answer.Result
}

func main() {
	box := must(sandbar.New(sandbar.Config{})).GetSandbox("bench", nil)
	sdk := func() json.RawMessage {
		return must(box.RunCode(context.Background(), sandbar.Run{Code: "6 * 7"})).Result
	}
	times := map[string][]float64{}
	for range must(strconv.Atoi(os.Getenv("ROUNDS"))) {
		for name, run := range map[string]func() json.RawMessage{"sdk": sdk, "net/http": bare} {
			began := time.Now()
			if result := run(); string(result) != "42" {
				log.Fatalf("%s gave %s", name, result)
			}
			times[name] = append(times[name], time.Since(began).Seconds()*1000)
		}
	}
	json.NewEncoder(os.Stdout).Encode(times)
}
