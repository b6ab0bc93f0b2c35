package main

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"strconv"
	"strings"

	"github.com/sluice/sluice/test/harness"
	"github.com/sluice/sluice/test/toolchain"
)

// cpuSeconds reads the scheduler's own count, because the usual one moves in
// steps of 10 ms, too coarse for a small drain.
func cpuSeconds(t harness.TB, pids ...int) float64 {
	var total int64
	for _, pid := range pids {
		threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/schedstat", pid))
		if len(threads) == 0 {
			t.Fatalf("/proc has no scheduler statistics for process %d", pid)
		}
		for _, thread := range threads {
			var nanoseconds int64
			if stat, err := os.ReadFile(thread); err == nil { // Else the thread has ended.
				_, err := fmt.Sscan(string(stat), &nanoseconds)
				harness.Check(t, err)
			}
			total += nanoseconds
		}
	}
	return float64(total) / 1e9
}

// Resident memory includes the pages of the executable that are in use.
func residentMiB(t harness.TB, pid int) float64 {
	return mebibytes(t, fmt.Sprintf("/proc/%d/status", pid), "VmRSS")
}

func peakMiB(t harness.TB, pid int) float64 {
	return mebibytes(t, fmt.Sprintf("/proc/%d/status", pid), "VmHWM")
}

func mebibytes(t harness.TB, path, name string) float64 {
	kibibytes, err := strconv.ParseFloat(strings.TrimSuffix(field(t, path, name), " kB"), 64)
	harness.Check(t, err)
	return kibibytes / 1024
}

// field returns the value of a "name: value" line, or "" if there is none.
func field(t harness.TB, path, name string) string {
	text, err := os.ReadFile(path)
	harness.Check(t, err)
	if match := regexp.MustCompile(`(?m)^` + name + `\s*:\s*(.*)$`).FindSubmatch(text); match != nil {
		return string(match[1])
	}
	return ""
}

func describeMachine(t harness.TB) string {
	kubernetes := harness.Run(t, "", nil, harness.Tool(t, toolchain.KubeAPIServer), "--version")
	return fmt.Sprintf("%d cores (%s), %.0f GiB, %s/%s, %s, %s", runtime.NumCPU(), field(t, "/proc/cpuinfo", "model name"),
		mebibytes(t, "/proc/meminfo", "MemTotal")/1024, runtime.GOOS, runtime.GOARCH, runtime.Version(), strings.TrimSpace(kubernetes))
}
