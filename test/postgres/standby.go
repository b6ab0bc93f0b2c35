package postgres

import (
	"context"
	"net"
	"os"
	"path/filepath"
	"slices"

	"github.com/sluice/sluice/test/process"
)

// StartStandby starts a copy of the server that follows it by streaming replication.
func (s *Server) StartStandby(ctx context.Context) (*Server, error) {
	addr, err := process.FreeAddr()
	if err != nil {
		return nil, err
	}
	standby := &Server{addr: addr, password: s.password, command: s.command}
	dir, _, err := standby.makeHome()
	if err != nil {
		return nil, err
	}
	_, port, _ := net.SplitHostPort(addr)
	standby.command.Dir, standby.command.LogFile = dir, filepath.Join(dir, "log")
	standby.command.Args = append(slices.Clone(s.command.Args), "-p", port) // The last one counts.

	backup := standby.command
	backup.Path = filepath.Join(filepath.Dir(s.command.Path), "pg_basebackup")
	backup.Args = []string{"--pgdata=data", "--dbname", s.url("postgres"), "--write-recovery-conf", "--checkpoint=fast", "--no-sync"}
	copying, err := process.Start(backup)
	if err != nil {
		return nil, err
	}
	if !copying.Wait().Success() {
		return nil, copying.ExitError()
	}
	return standby, standby.Restart(ctx)
}

// Promote makes a standby a primary.
func (s *Server) Promote(ctx context.Context) error {
	return Exec(ctx, s.url("postgres"), "SELECT pg_promote()")
}

// Demote restarts a primary as a standby, which follows nobody.
func (s *Server) Demote(ctx context.Context) error {
	s.Stop()
	if err := os.WriteFile(filepath.Join(s.command.Dir, "data", "standby.signal"), nil, 0o644); err != nil {
		return err
	}
	return s.Restart(ctx)
}

// RefuseWrites makes a primary read-only and keeps its connections open, as
// managed databases do when the disk is full, and some failover tools to the old primary.
func (s *Server) RefuseWrites(ctx context.Context) error {
	if err := Exec(ctx, s.url("postgres"), "ALTER SYSTEM SET default_transaction_read_only = on"); err != nil {
		return err
	}
	return Exec(ctx, s.url("postgres"), "SELECT pg_reload_conf()")
}
