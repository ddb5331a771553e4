package e2b

import (
	"cmp"
	"context"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/feature/reports"
	"github.com/sandbar-edge/sandbar/node/internal/feature/sandboxes"
	"github.com/sandbar-edge/sandbar/node/internal/op"
)

func (d *Door) lifecycleRoutes() {
	const one = "/sandboxes/{id}"
	for _, version := range []string{"", "/v2"} {
		d.control("POST "+version+"/sandboxes", http.StatusCreated, (*call).create)
		d.control("GET "+version+"/sandboxes", http.StatusOK, (*call).list)
		d.control("POST "+version+one+"/connect", http.StatusOK, withSandbox((*call).connect))
	}
	d.control("GET "+one, http.StatusOK, withSandbox((*call).inspect))
	d.control("DELETE "+one, http.StatusNoContent, withSandbox(func(c *call, b e2bSandbox) (any, error) {
		return nil, sandboxes.Delete.Do(c.ctx, c.at(b.Name), op.None{})
	}))
	d.control("POST "+one+"/resume", http.StatusCreated, withSandbox((*call).connect))
	d.control("POST "+one+"/timeout", http.StatusNoContent, withSandbox((*call).setTimeout))
	d.control("POST "+one+"/pause", http.StatusNoContent, withSandbox((*call).pause))
	d.control("POST "+one+"/fork", http.StatusCreated, withSandbox((*call).fork))
	d.control("PUT "+one+"/network", http.StatusNoContent, withSandbox((*call).setNetwork))
	d.control("GET "+one+"/metrics", http.StatusOK, withSandbox((*call).metrics))
}

// withSandbox gives a handler the sandbox that the route's path names.
func withSandbox(handle func(*call, e2bSandbox) (any, error)) func(*call) (any, error) {
	return func(c *call) (any, error) {
		b, err := c.find(c.r.PathValue("id"))
		if err != nil {
			return nil, err
		}
		return handle(c, b)
	}
}

func (c *call) inspect(b e2bSandbox) (any, error) {
	onTimeout := "kill"
	if b.has(autoPauseLabel) {
		onTimeout = "pause"
	}
	answer := c.describe(b)
	answer["lifecycle"] = map[string]any{"autoResume": b.has(autoResumeLabel), "onTimeout": onTimeout}
	answer["network"] = describeNetwork(b)
	answer["allowInternetAccess"] = b.Spec.Network.Preset == sandbox.Open
	return answer, nil
}

func (c *call) connect(b e2bSandbox) (any, error) {
	var want struct {
		Timeout *uint32
		Memory  *bool
	}
	if err := c.decode(&want); err != nil {
		return nil, err
	}
	if b.paused() && !trueByDefault(want.Memory) {
		if err := c.restart(b); err != nil {
			return nil, err
		}
	}
	if err := c.resume(b, want.Timeout); err != nil {
		return nil, err
	}
	return c.describeWithTokens(b), nil
}

func (c *call) setTimeout(b e2bSandbox) (any, error) {
	var want struct{ Timeout *uint32 }
	if err := c.decode(&want); err != nil {
		return nil, err
	}
	if b.paused() {
		return nil, sandbox.SandboxNotFound.Errorf("sandbox %q is paused; connect to it with a timeout", b.Name)
	}
	return nil, c.patch(b, timeoutSpec(want.Timeout, b.has(autoPauseLabel)))
}

func (c *call) pause(b e2bSandbox) (any, error) {
	var want struct {
		Memory *bool
		// RequireHealthyGuest is accepted and ignored, since a pause always requires a healthy guest.
		RequireHealthyGuest bool
	}
	if err := c.decode(&want); err != nil {
		return nil, err
	}
	if b.paused() {
		return nil, sandbox.SpecConflict.Errorf("sandbox %q is already paused", b.Name)
	}
	if !trueByDefault(want.Memory) {
		if err := c.restart(b); err != nil {
			return nil, err
		}
	}
	// The sandbox must not be deleted while its memory is saved, nor be left without a timeout if this node fails.
	if err := c.patch(b, sandbox.Spec{DeleteAt: never, SleepAt: sandbox.At(endOf(b.Spec))}); err != nil {
		return nil, err
	}
	c.ctx = context.WithoutCancel(c.ctx)
	if err := sandboxes.Sleep.Do(c.ctx, c.at(b.Name), sandboxes.SleepInput{AtOnce: true}); err != nil {
		sandboxes.Set(c.ctx, c.at(b.Name), sandbox.Spec{DeleteAt: b.Spec.DeleteAt, SleepAt: b.Spec.SleepAt})
		return nil, err
	}
	return nil, c.patch(b, sandbox.Spec{SleepAt: sandbox.At(time.Now().Truncate(time.Millisecond))})
}

func (c *call) fork(b e2bSandbox) (any, error) {
	want := struct {
		Timeout *uint32
		Count   int
	}{Count: 1}
	if err := c.decode(&want); err != nil {
		return nil, err
	}
	if want.Count < 1 || want.Count > 100 {
		return nil, sandbox.Invalid.Errorf("count is %d; ask for 1 to 100 forks", want.Count)
	}
	// Later forks are made from the first fork, which has not woken yet. So all of them show the same moment.
	from := b.Name
	forks := []e2bSandbox{}
	answers := []map[string]any{}
	for range want.Count {
		made, err := c.forkAs(from, c.newID(""), sandbox.Patch{Set: timeoutSpec(want.Timeout, b.has(autoPauseLabel))})
		if err != nil {
			answers = append(answers, map[string]any{"error": problemOf(err)})
			continue
		}
		forks = append(forks, e2bSandbox{made})
		answers = append(answers, map[string]any{"sandbox": c.describeWithTokens(e2bSandbox{made})})
		from = forks[0].Name
	}
	for _, fork := range forks {
		c.wake(fork.Name) // If this fails, the first use of the fork reports that.
	}
	return answers, nil
}

// rangeIncludes reports whether a query's start and end, in Unix seconds, include a time. Both are optional.
func rangeIncludes(query url.Values, t time.Time) bool {
	const clockSkewSeconds = 5
	start, _ := strconv.ParseInt(query.Get("start"), 10, 64)
	if start > t.Unix()+clockSkewSeconds {
		return false
	}
	end, err := strconv.ParseInt(query.Get("end"), 10, 64)
	return err != nil || end >= t.Unix()-clockSkewSeconds
}

// metrics answers with at most one sample, which is of the present. Sandbar keeps no history of metrics.
func (c *call) metrics(b e2bSandbox) (any, error) {
	if b.paused() || !rangeIncludes(c.r.URL.Query(), time.Now()) {
		return []any{}, nil
	}
	// The load on the processors is the difference between two readings.
	const interval = 200 * time.Millisecond
	before, beforeErr := sandboxes.GetMetrics.Call(c.ctx, c.at(b.Name), op.None{})
	sandbox.Pause(c.ctx, interval)
	now, nowErr := sandboxes.GetMetrics.Call(c.ctx, c.at(b.Name), op.None{})
	used, usageErr := reports.Usage(c.ctx, c.client, sandbox.Key{Name: b.Name})
	if err := cmp.Or(beforeErr, nowErr, usageErr); err != nil {
		return nil, err
	}
	size := sandbox.Sizes[b.Spec.Size]
	busySeconds := max(now.CPUMs-before.CPUMs, 0) / 1000
	availableSeconds := max(now.Time.Sub(before.Time), interval).Seconds() * float64(processors(size))
	sample := map[string]any{
		"timestamp":     now.Time,
		"timestampUnix": now.Time.Unix(),
		"cpuCount":      processors(size),
		"cpuUsedPct":    100 * busySeconds / availableSeconds,
		"memUsed":       now.MemoryBytes,
		"memTotal":      size.MemoryMB << 20,
		"memCache":      0,
		"diskUsed":      used.StoredBytes,
		"diskTotal":     size.DiskGB << 30,
	}
	return []map[string]any{sample}, nil
}
