// Package postgres runs a real PostgreSQL on loopback for tests and benchmarks.
// It finds or installs the programs, and also works as root.
package postgres

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/sluice/sluice/test/process"
)

const startTimeout = 2 * time.Minute

// Server is a PostgreSQL of its own. Its address and data survive a restart.
type Server struct {
	addr, password string
	command        process.Command
	running        *process.Process
}

// Start makes an empty server and waits until it answers. Settings look like "fsync=off".
func Start(ctx context.Context, settings ...string) (*Server, error) {
	bin, err := programs(ctx)
	if err != nil {
		return nil, err
	}
	s := &Server{password: rand.Text()}
	if s.addr, err = process.FreeAddr(); err != nil {
		return nil, err
	}
	dir, owner, err := s.makeHome()
	if err != nil {
		return nil, err
	}
	s.command = process.Command{
		Path: filepath.Join(bin, "initdb"),
		Args: []string{"--pgdata=data", "--username=sluice", "--pwfile=password", "--auth=password", "--encoding=UTF8", "--locale=C", "--no-sync"},
		Env:  []string{"LC_ALL=C", "PATH=" + os.Getenv("PATH")},
		Dir:  dir, LogFile: filepath.Join(dir, "log"), Attr: syscall.SysProcAttr{Credential: owner},
	}
	initdb, err := process.Start(s.command)
	if err != nil {
		return nil, err
	}
	if !initdb.Wait().Success() {
		return nil, initdb.ExitError()
	}

	host, port, _ := net.SplitHostPort(s.addr)
	s.command.Path, s.command.Args = filepath.Join(bin, "postgres"), []string{"-D", "data", "-h", host, "-p", port}
	// With mmap, even a killed server leaves no shared memory files outside its folder.
	for _, setting := range append([]string{"unix_socket_directories=", "dynamic_shared_memory_type=mmap", "max_connections=200"}, settings...) {
		s.command.Args = append(s.command.Args, "-c", setting)
	}
	return s, s.Restart(ctx)
}

// makeHome returns a folder that holds the password, and who is to run in it: PostgreSQL refuses to run as root.
func (s *Server) makeHome() (string, *syscall.Credential, error) {
	dir, err := process.TempDir("postgres")
	if err != nil {
		return "", nil, err
	}
	passwordFile := filepath.Join(dir, "password")
	if err := os.WriteFile(passwordFile, []byte(s.password), 0o600); err != nil || os.Geteuid() != 0 {
		return dir, nil, err
	}
	nobody, err := user.Lookup("nobody")
	if err != nil {
		return "", nil, err
	}
	uid, uidErr := strconv.Atoi(nobody.Uid)
	gid, gidErr := strconv.Atoi(nobody.Gid)
	return dir, &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)},
		errors.Join(uidErr, gidErr, os.Chmod(filepath.Dir(dir), 0o711), os.Chown(dir, uid, gid), os.Chown(passwordFile, uid, gid))
}

// Restart starts a stopped server again, and waits until it answers.
func (s *Server) Restart(ctx context.Context) (err error) {
	if s.running, err = process.Start(s.command); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	for {
		err := Exec(ctx, s.url("postgres"), "SELECT 1")
		if err == nil {
			return nil
		}
		select {
		case <-s.running.Done():
			return s.running.ExitError()
		case <-ctx.Done():
			return fmt.Errorf("PostgreSQL does not answer: %w", err)
		case <-time.After(25 * time.Millisecond):
		}
	}
}

// Stop is an immediate shutdown: connections are cut, nothing is flushed, and the next start is a crash recovery.
func (s *Server) Stop() {
	s.running.Signal(syscall.SIGQUIT)
	s.running.Wait()
}

// Addr returns the server's host and port.
func (s *Server) Addr() string { return s.addr }

// PID returns the id of the parent of all the server's processes.
func (s *Server) PID() int { return s.running.PID() }

// NewDatabase makes an empty database, and returns its URL.
func (s *Server) NewDatabase(ctx context.Context) (string, error) {
	name := "test_" + strings.ToLower(rand.Text())
	return s.url(name), Exec(ctx, s.url("postgres"), "CREATE DATABASE "+name+" TEMPLATE template0")
}

func (s *Server) url(database string) string {
	return fmt.Sprintf("postgres://sluice:%s@%s/%s?sslmode=disable", s.password, s.addr, database)
}

// Exec runs SQL on a connection of its own.
func Exec(ctx context.Context, url, sql string) error {
	conn, err := pgx.Connect(ctx, url)
	if err != nil {
		return err
	}
	_, err = conn.Exec(ctx, sql)
	return errors.Join(err, conn.Close(ctx))
}

// Dump returns a database as plain SQL that Exec can load into an empty one.
func Dump(ctx context.Context, url string) (string, error) {
	bin, err := programs(ctx)
	if err != nil {
		return "", err
	}
	dump, err := exec.CommandContext(ctx, filepath.Join(bin, "pg_dump"), "--inserts", "--no-owner", url).Output()
	// Lines with a backslash are for psql.
	return regexp.MustCompile(`(?m)^(\\.*|--.*|)\n`).ReplaceAllString(string(dump), ""), err
}
