package main

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/sluice/sluice/handlers/policy"
)

// The grades of a finding. Only a failure makes check fail.
const (
	gradeOK      = "ok"
	gradeNote    = "note"
	gradeSkipped = "skip"
	gradeFailed  = "FAIL"
)

// A finding is one line of check's report.
type finding struct {
	grade, subject, detail, remedy string
}

func passed(subject, detail string) finding {
	return finding{grade: gradeOK, subject: subject, detail: detail}
}

func failed(subject, detail, remedy string) finding {
	return finding{grade: gradeFailed, subject: subject, detail: detail, remedy: remedy}
}

func noted(subject, detail, remedy string) finding {
	return finding{grade: gradeNote, subject: subject, detail: detail, remedy: remedy}
}

func skipped(subject, why string) finding {
	return finding{grade: gradeSkipped, subject: subject, detail: why}
}

// check goes on past each fault, so that one run shows all that needs fixing.
func check(ctx context.Context, o *options, out io.Writer) error {
	uid, cluster := checkCluster(ctx, o)
	faults := 0
	var report strings.Builder
	for _, f := range slices.Concat(checkPolicy(o.policyFile), cluster, checkBackend(ctx, o, uid)) {
		fmt.Fprintf(&report, "%-4s  %-10s  %s\n", f.grade, f.subject, printable(f.detail))
		if f.remedy != "" {
			fmt.Fprintf(&report, "%-16s  -> %s\n", "", f.remedy)
		}
		if f.grade == gradeFailed {
			faults++
		}
	}
	if faults == 0 {
		report.WriteString("\nThe agent has what it needs.\n")
	} else {
		fmt.Fprintf(&report, "\nFaults found: %d.\n", faults)
	}
	if _, err := io.WriteString(out, report.String()); err != nil {
		return err
	}
	if faults > 0 {
		return errReported
	}
	return nil
}

func checkPolicy(file string) []finding {
	if file == "" {
		return []finding{passed("policy", "no --policy, so the defaults apply")}
	}
	p, err := policy.Load(file)
	if err != nil {
		return eachFailed("policy", err, "Fix the file; `sluice policy check FILE` tests it alone.")
	}
	if p.Paused {
		return []finding{noted("policy", file+" is valid, but paused: actions wait", "Set `paused: false` to let them run.")}
	}
	return []finding{passed("policy", file+" is valid")}
}

// eachFailed gives each of several joined errors a line, and the remedy to the last.
func eachFailed(subject string, err error, remedy string) []finding {
	var findings []finding
	for line := range strings.Lines(err.Error()) {
		findings = append(findings, failed(subject, strings.TrimSpace(line), ""))
	}
	findings[len(findings)-1].remedy = remedy
	return findings
}

// printable escapes control characters, because details quote what servers said.
func printable(text string) string {
	var b strings.Builder
	for _, r := range text {
		if unicode.IsGraphic(r) {
			b.WriteRune(r)
		} else {
			b.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return b.String()
}
