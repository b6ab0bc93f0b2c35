package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/sluice/sluice/test/harness"
)

// tick is the unit of the times in /proc/PID/stat.
const tick = 10 * time.Millisecond

// procKiB reads a line such as "VmHWM: 1024 kB".
func procKiB(t harness.TB, file, key string) float64 {
	content, err := os.ReadFile(file)
	harness.Check(t, err)
	_, rest, _ := strings.Cut(string(content), key+":")
	var kib float64
	_, err = fmt.Sscan(rest, &kib)
	harness.Check(t, err)
	return kib
}

func peakMiB(t harness.TB, pid int) float64 {
	return procKiB(t, fmt.Sprintf("/proc/%d/status", pid), "VmHWM") / 1024
}

// usage is the CPU time that a phase took.
type usage struct{ elapsed, server, database time.Duration }

func (u usage) percent(cpu time.Duration) float64 { return 100 * cpu.Seconds() / u.elapsed.Seconds() }

func (d database) cpuDuring(b *backend, phase func()) usage {
	used := func() (server, database time.Duration) {
		if d.postgres != nil {
			database = cpuTime(d.postgres.PID())
		}
		return cpuTime(b.Process().PID()), database
	}
	server, database := used()
	start := time.Now()
	phase()
	elapsed := time.Since(start)
	serverAfter, databaseAfter := used()
	return usage{elapsed, serverAfter - server, databaseAfter - database}
}

// cpuTime returns what a process and its children, living or dead, have used.
func cpuTime(pid int) (total time.Duration) {
	files, _ := filepath.Glob("/proc/[0-9]*/stat")
	for _, file := range files {
		content, err := os.ReadFile(file)
		if err != nil {
			continue // The process has just ended.
		}
		// After the name: state, parent, nine more, then user and system time, its own and its dead children's.
		fields := strings.Fields(string(content[strings.LastIndexByte(string(content), ')')+1:]))
		if id := strconv.Itoa(pid); len(fields) >= 15 && (filepath.Base(filepath.Dir(file)) == id || fields[1] == id) {
			for _, field := range fields[11:15] {
				ticks, _ := strconv.Atoi(field)
				total += time.Duration(ticks) * tick
			}
		}
	}
	return total
}
