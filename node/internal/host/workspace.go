package host

import (
	"context"
	"math"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/host/fileview"
	"github.com/sandbar-edge/sandbar/placement"
	"github.com/sandbar-edge/sandbar/storage"
)

// This file opens an awake sandbox's files, and keeps them within their quota.

func headOf(record *placement.Record) storage.Head {
	return storage.Head{
		Namespace: record.Namespace,
		Store:     record.Store,
		Replicas:  record.Replicas,
		Root:      record.Head.Root,
	}
}

func (s *Awake) openFiles(template *sandbox.StoredTemplate) (err error) {
	h := s.Host
	record := s.Record()
	s.files = &fileview.Files{Machine: s.Machine, Temporary: func() *storage.Workspace {
		// A temporary tree is filled once, so the quota bounds all that is ever written to it.
		return h.Storage.Temporary(record.Namespace, math.MaxInt64, storage.Options{Quota: s.quota})
	}}
	s.tree, err = h.Storage.Workspace(headOf(record), s.Durability.committer(), storage.Options{
		Quota:   s.quota,
		Owner:   new(template.FileOwner()),
		Relay:   s.files.Relay,
		Changed: s.tellWatchers,
		Failed: func(err error) {
			if s.owned.Context().Err() == nil {
				h.Log.Error("a commit failed; the sandbox returns to its last", "id", record.ID, "error", err)
			}
			h.abort(s, "its files could not be saved")
		},
	})
	if err != nil {
		return err
	}
	s.files.Tree = s.tree
	s.Machine.Use(s.tree)
	s.committedBytes.Store(s.tree.Size())
	return nil
}

// Files returns the sandbox's files for one request. If the sandbox can have a VM, paths outside the workspace
// lead into that VM.
func (s *Awake) Files(ctx context.Context) sandbox.Workspace {
	if s.Record().Spec.Tier == "isolate" {
		return s.files.Workspace(ctx)
	}
	canBoot := func() bool {
		_, err := s.owned.LinuxNode()
		return err == nil || sandbox.NeedsSetup(err) && s.Host.VMs.Installing()
	}
	return s.files.Anywhere(ctx, canBoot)
}

func (s *Awake) quota() storage.Quota {
	namespace := s.Record().Namespace
	policy := s.Host.Registry.Policies.Get(namespace)
	quota := storage.Quota{Bytes: policy.WorkspaceMB << 20, Entries: policy.WorkspaceFiles}
	if policy.MaxStoredMB > 0 {
		others := s.Host.Registry.StorageUsage.CachedBytes(namespace) - s.committedBytes.Load()
		quota.Bytes = min(quota.Bytes, max(policy.MaxStoredMB<<20-others, 0))
	}
	return quota
}

// RefreshQuota asks the leader how much the namespace stores, if the namespace has a limit on that.
func (s *Awake) RefreshQuota(ctx context.Context) {
	namespace := s.Record().Namespace
	if s.Host.Registry.Policies.Get(namespace).MaxStoredMB > 0 {
		s.Host.Registry.StorageUsage.Refresh(ctx, namespace)
	}
}

func (s *Awake) tellWatchers(change sandbox.Change) { s.Host.watchers.send(s.Record().ID, change) }
