package isolates

import (
	"context"
	"encoding/json"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

// Scan parses sources in a new isolate without running them, and returns what it found. It also returns the processor
// time that the scan took.
func (p *Pool) Scan(
	ctx context.Context,
	namespace string,
	sources []sandbox.Source,
) (facts []sandbox.Fact, cpuMs float64, _ error) {
	input, _ := json.Marshal(sources)
	result, err := p.RunOnce(
		ctx,
		Tenant{Namespace: namespace},
		Job{Run: sandbox.Run{Input: input, MemoryMB: 512}, library: "scan"},
	)
	if err == nil && ctx.Err() != nil {
		err = context.Cause(ctx)
	} else if err == nil && (result.Error != nil || json.Unmarshal(result.Result, &facts) != nil) {
		err = sandbox.TooLarge.Errorf("the code is too large or too deeply nested to be scanned; send less at a time")
	}
	return facts, result.Usage.CPUMs, err
}
