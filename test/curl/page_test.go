//go:build curl

package curl

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/sluice/sluice/test/harness"
)

var (
	// example is a block of commands, and perhaps a block with what the last of them prints.
	example = regexp.MustCompile("(?s)```sh\n(.*?)```\n(?:\n```(json|text)\n(.*?)```)?")
	command = regexp.MustCompile(`(?m)^(?:curl|python3) (?:.*\\\n)*.*`)
)

// answer has the fields that later commands need, and those of an error.
type answer struct {
	Action struct{ ID string }
	Result struct {
		Action      json.RawMessage
		ResumeToken string
	}
	Code  int
	Error json.RawMessage
}

// run returns what a command prints, but of a watch only the last line. It stops a watch of the fleet at its first bookmark.
func (s *stack) run(t *testing.T, line string) (printed string) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), harness.Patience)
	defer cancel()
	cmd, stderr := exec.CommandContext(ctx, "sh", "-c", "exec "+line), &strings.Builder{}
	cmd.Dir, cmd.Env, cmd.Stderr = harness.Root(t), append(harness.Environ(), s.env...), stderr
	stdout, err := cmd.StdoutPipe()
	harness.Check(t, err)
	harness.Check(t, cmd.Start())
	for lines := bufio.NewScanner(stdout); lines.Scan(); {
		if strings.Contains(line, ":watch") {
			printed = ""
		}
		printed += lines.Text() + "\n"
		var got answer
		if json.Unmarshal(lines.Bytes(), &got) == nil && got.Result.ResumeToken != "" && got.Result.Action == nil {
			cancel()
			_ = cmd.Wait() // It was killed.
			return printed
		}
	}
	if err := cmd.Wait(); err != nil {
		t.Fatalf("%s: %v\n%s%s", line, err, printed, stderr)
	}
	return printed
}

// shows reports whether the JSON has all that the page shows of it. There, "..." stands for any text.
func shows(got, shown json.RawMessage) bool {
	var gotFields, shownFields map[string]json.RawMessage
	var gotItems, shownItems []json.RawMessage
	switch {
	case json.Unmarshal(shown, &shownFields) == nil:
		ok := json.Unmarshal(got, &gotFields) == nil
		for name, field := range shownFields {
			ok = ok && shows(gotFields[name], field)
		}
		return ok
	case json.Unmarshal(shown, &shownItems) == nil:
		ok := json.Unmarshal(got, &gotItems) == nil && len(gotItems) == len(shownItems)
		for i, item := range shownItems {
			ok = ok && shows(gotItems[i], item)
		}
		return ok
	default:
		return string(got) == string(shown) || string(shown) == `"..."` && len(got) > len(`""`)
	}
}

func TestThePagesCommandsPrintWhatItShows(t *testing.T) {
	t.Parallel()
	s := start(t)
	for _, name := range []string{"n1", "n2"} {
		s.Node("", harness.NodeLabel("pool", "blue"), func(node *corev1.Node) { node.Name, node.Labels[corev1.LabelHostname] = name, name })
		s.Deployment("web-"+name, name, 2)
	}
	s.Node("spare")
	page, err := os.ReadFile(filepath.Join(harness.Root(t), "docs/http.md"))
	harness.Check(t, err)

	ran, id := 0, ""
	for _, block := range example.FindAllStringSubmatch(string(page), -1) {
		format, shown := block[2], block[3]
		for _, line := range command.FindAllString(block[1], -1) {
			ran++
			printed := s.run(t, line)
			var got answer
			switch {
			case format == "text" && printed != shown, format == "json" && !shows([]byte(printed), []byte(shown)):
				t.Fatalf("%s\nprinted %s\nbut the page shows %s", line, printed, shown)
			case format != "text" && json.Unmarshal([]byte(printed), &got) != nil, format == "" && (got.Code != 0 || got.Error != nil):
				t.Fatalf("%s\nprinted %s", line, printed)
			}
			id = cmp.Or(got.Action.ID, id)
			s.env = append(s.env, "ID="+id, "RESUME_TOKEN="+got.Result.ResumeToken)
		}
	}
	if want := strings.Count(string(page), "\ncurl ") + 1; ran != want {
		t.Errorf("ran %d commands of %d", ran, want)
	}
	if left := len(s.PodsOn("n1")) + len(s.PodsOn("n2")); left > 0 {
		t.Errorf("%d pods are left on the drained nodes", left)
	}
}
