package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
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
type usage struct {
	elapsed, server, database time.Duration
	// others is what the machine spent on anything but the benchmark, or lost to its hypervisor.
	others time.Duration
}

func (u usage) percent(cpu time.Duration) float64 { return 100 * cpu.Seconds() / u.elapsed.Seconds() }

func (d database) cpuDuring(b *backend, phase func()) usage {
	start := time.Now()
	used := func() usage {
		u := usage{elapsed: time.Since(start), server: cpuTime(b.Process().PID()), others: machineTime() - ownTime()}
		if d.postgres != nil {
			u.database = cpuTime(d.postgres.PID())
		}
		u.others -= u.server + u.database
		return u
	}
	before := used()
	phase()
	after := used()
	return usage{after.elapsed - before.elapsed, after.server - before.server, after.database - before.database, max(after.others-before.others, 0)}
}

// machineTime returns how long all cores together have been busy.
func machineTime() time.Duration {
	content, _ := os.ReadFile("/proc/stat")
	var user, nice, system, idle, waiting, interrupts, softInterrupts, stolen int64
	_, _ = fmt.Sscanf(string(content), "cpu %d %d %d %d %d %d %d %d", &user, &nice, &system, &idle, &waiting, &interrupts, &softInterrupts, &stolen)
	return time.Duration(user+nice+system+interrupts+softInterrupts+stolen) * tick
}

func ownTime() time.Duration {
	var own syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &own) // It fails only on a bad argument.
	return time.Duration(own.Utime.Nano() + own.Stime.Nano())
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
