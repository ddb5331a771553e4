package e2b

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"net/http"
	"regexp"
	"strconv"
	"strings"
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
		d.control("POST "+version+one+"/connect", http.StatusOK, about((*call).connect))
	}
	d.control("GET "+one, http.StatusOK, about((*call).inspect))
	d.control("DELETE "+one, http.StatusNoContent, about(func(c *call, b box) (any, error) {
		return nil, sandboxes.Delete.Do(c.ctx, c.at(b.Name), op.None{})
	}))
	d.control("POST "+one+"/resume", http.StatusCreated, about((*call).connect))
	d.control("POST "+one+"/timeout", http.StatusNoContent, about((*call).setTimeout))
	d.control("POST "+one+"/pause", http.StatusNoContent, about((*call).pause))
	d.control("POST "+one+"/fork", http.StatusCreated, about((*call).fork))
	d.control("PUT "+one+"/network", http.StatusNoContent, about((*call).setNetwork))
	d.control("GET "+one+"/metrics", http.StatusOK, about((*call).metrics))
}

// about finds the sandbox that a route's path names.
func about(handle func(*call, box) (any, error)) func(*call) (any, error) {
	return func(c *call) (any, error) {
		b, err := c.find(c.r.PathValue("id"))
		if err != nil {
			return nil, err
		}
		return handle(c, b)
	}
}

type creation struct {
	TemplateID         string
	Timeout            *uint32
	CPUCount, MemoryMB int64
	Metadata, EnvVars  map[string]string
	AutoPause          bool
	AutoPauseMemory    *bool
	AutoResume         struct{ Enabled bool }
	Internet           *bool `json:"allow_internet_access"`
	Network            struct {
		egress
		AllowPublicTraffic *bool
	}
	// Secure is always so.
	Secure bool
}

func (want creation) spec() (spec sandbox.Spec, err error) {
	spec = lasting(want.Timeout, want.AutoPause)
	spec.Env = want.EnvVars
	spec.SleepMode = map[bool]string{true: "memory", false: "disk"}[unlessFalse(want.AutoPauseMemory)]
	spec.Labels = map[string]string{
		templateLabel: want.TemplateID,
		pausesLabel:   flag(want.AutoPause),
		resumesLabel:  flag(want.AutoResume.Enabled),
		publicLabel:   flag(unlessFalse(want.Network.AllowPublicTraffic)),
	}
	for key := range want.Metadata {
		if strings.HasPrefix(key, ownLabels) {
			return spec, sandbox.Invalid.Errorf(
				"metadata has %.80q; keys that start with %q are Sandbar's own",
				key,
				ownLabels,
			)
		}
	}
	maps.Copy(spec.Labels, want.Metadata)
	if spec.Size, err = want.size(); err == nil {
		spec.Network, err = want.Network.network(unlessFalse(want.Internet))
	}
	return spec, err
}

func unlessFalse(given *bool) bool { return given == nil || *given }

// size is the smallest that is large enough.
func (want creation) size() (string, error) {
	if want.CPUCount == 0 && want.MemoryMB == 0 {
		return "", nil
	}
	for _, name := range []string{"nano", "xs", "s", "m", "l", "xl"} {
		if size := sandbox.Sizes[name]; size.MilliCPU/1000 >= want.CPUCount && size.MemoryMB >= want.MemoryMB {
			return name, nil
		}
	}
	return "", sandbox.Invalid.Errorf(
		"the largest sandbox has %d processors and %d MB",
		processors(sandbox.Sizes["xl"]),
		sandbox.Sizes["xl"].MemoryMB,
	)
}

var (
	templates    = map[string]string{"base": "base", "code-interpreter-v1": "code-interpreter"}
	templateName = regexp.MustCompile(`^[a-z0-9][a-z0-9._-]{0,62}$`)
)

func (c *call) create() (any, error) {
	want := creation{TemplateID: "base"}
	if err := c.decode(&want); err != nil {
		return nil, err
	}
	spec, err := want.spec()
	var snapshot *sandbox.Sandbox
	if err == nil && templates[want.TemplateID] == "" {
		snapshot, err = c.findSnapshot(want.TemplateID)
	}
	if err != nil {
		return nil, err
	}
	id := c.newID(c.r.Header.Get("Idempotency-Key"))
	var b box
	if snapshot != nil {
		b.Sandbox, err = c.forkAs(
			snapshot.Name,
			id,
			sandbox.Patch{Set: spec, UnsetLabels: []string{sourceLabel, nameLabel}},
		)
	} else {
		spec.Template = cmp.Or(templates[want.TemplateID], want.TemplateID)
		if templateName.MatchString(spec.Template) {
			spec.Tier = "vm"
			spec.Home = "workspace"
			var created sandboxes.Created
			created, err = sandboxes.Create.Call(c.ctx, c.client.At(id), sandbox.Patch{Set: spec})
			b.Sandbox = created.Sandbox
		} else {
			err = sandbox.NotFound.Errorf("there is no template or snapshot %.80q", want.TemplateID)
		}
	}
	if errors.Is(err, sandbox.SpecConflict) || errors.Is(err, sandbox.SandboxExists) { // it is a retry
		b, err = c.find(id)
	}
	if err != nil {
		return nil, err
	}
	if snapshot != nil {
		c.wake(id) // If this fails, the first use of the sandbox reports that.
	}
	return c.opened(b), nil
}

func (c *call) inspect(b box) (any, error) {
	answer := c.described(b)
	answer["lifecycle"] = map[string]any{
		"autoResume": b.has(resumesLabel),
		"onTimeout":  map[bool]string{true: "pause", false: "kill"}[b.has(pausesLabel)],
	}
	answer["network"], answer["allowInternetAccess"] = describeNetwork(b), b.Spec.Network.Preset == sandbox.Open
	return answer, nil
}

func (c *call) connect(b box) (any, error) {
	var want struct {
		Timeout *uint32
		Memory  *bool
	}
	err := c.decode(&want)
	if err == nil && b.paused() && !unlessFalse(want.Memory) {
		err = c.restart(b)
	}
	if err == nil {
		err = c.resume(b, want.Timeout)
	}
	return c.opened(b), err
}

func (c *call) setTimeout(b box) (any, error) {
	var want struct{ Timeout *uint32 }
	if err := c.decode(&want); err != nil {
		return nil, err
	}
	if b.paused() {
		return nil, sandbox.SandboxNotFound.Errorf("sandbox %q is paused; connect to it with a timeout", b.Name)
	}
	return nil, c.patch(b, lasting(want.Timeout, b.has(pausesLabel)))
}

func (c *call) pause(b box) (any, error) {
	var want struct {
		Memory *bool
		// RequireHealthyGuest is always so.
		RequireHealthyGuest bool
	}
	err := c.decode(&want)
	if err == nil && b.paused() {
		return nil, sandbox.SpecConflict.Errorf("sandbox %q is already paused", b.Name)
	}
	if err == nil && !unlessFalse(want.Memory) {
		err = c.restart(b)
	}
	// It must not be deleted while its memory is saved, nor be left without an end if this node fails.
	if err == nil {
		err = c.patch(b, sandbox.Spec{DeleteAt: never, SleepAt: sandbox.At(b.end())})
	}
	if err != nil {
		return nil, err
	}
	c.ctx = context.WithoutCancel(c.ctx)
	if err := sandboxes.Sleep.Do(c.ctx, c.at(b.Name), sandboxes.SleepInput{AtOnce: true}); err != nil {
		sandboxes.Set(c.ctx, c.at(b.Name), sandbox.Spec{DeleteAt: b.Spec.DeleteAt, SleepAt: b.Spec.SleepAt})
		return nil, err
	}
	return nil, c.patch(b, sandbox.Spec{SleepAt: sandbox.At(time.Now().Truncate(time.Millisecond))})
}

func (c *call) fork(b box) (any, error) {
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
	forks := []box{}
	answers := []map[string]any{}
	for range want.Count {
		made, err := c.forkAs(from, c.newID(""), sandbox.Patch{Set: lasting(want.Timeout, b.has(pausesLabel))})
		if err != nil {
			answers = append(answers, map[string]any{"error": problemOf(err)})
			continue
		}
		forks = append(forks, box{made})
		answers = append(answers, map[string]any{"sandbox": c.opened(box{made})})
		from = forks[0].Name
	}
	for _, fork := range forks {
		c.wake(fork.Name) // If this fails, the first use of the fork reports that.
	}
	return answers, nil
}

// metrics has one sample, of now, if that is in the range.
func (c *call) metrics(b box) (any, error) {
	const apart, slack = 200 * time.Millisecond, 5
	start, _ := strconv.ParseInt(c.r.URL.Query().Get("start"), 10, 64)
	end, endless := strconv.ParseInt(c.r.URL.Query().Get("end"), 10, 64)
	if now := time.Now().Unix(); b.paused() || start > now+slack || endless == nil && end < now-slack {
		return []any{}, nil
	}
	was, err := sandboxes.GetMetrics.Call(c.ctx, c.at(b.Name), op.None{})
	sandbox.Pause(c.ctx, apart)
	now, failure := sandboxes.GetMetrics.Call(c.ctx, c.at(b.Name), op.None{})
	used, unmetered := reports.Usage(c.ctx, c.client, sandbox.Key{Name: b.Name})
	if err := cmp.Or(err, failure, unmetered); err != nil {
		return nil, err
	}
	size := sandbox.Sizes[b.Spec.Size]
	busySeconds := max(now.CPUMs-was.CPUMs, 0) / 1000
	availableSeconds := max(now.Time.Sub(was.Time), apart).Seconds() * float64(processors(size))
	return []map[string]any{
		{
			"timestamp":     now.Time,
			"timestampUnix": now.Time.Unix(),
			"cpuCount":      processors(size),
			"cpuUsedPct":    100 * busySeconds / availableSeconds,
			"memUsed":       now.MemoryBytes,
			"memTotal":      size.MemoryMB << 20,
			"memCache":      0,
			"diskUsed":      used.StoredBytes,
			"diskTotal":     size.DiskGB << 30,
		},
	}, nil
}
