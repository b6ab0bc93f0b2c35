// Package cloud plays a cloud provider for rollouts: a hook that hands each task to the test, and simulated
// machines for the local cluster.
package cloud

import (
	"bufio"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"syscall"

	"github.com/sluice/sluice/test/harness"
)

// Task is what a hook has been run with.
type Task struct{ Kind, ID, Node string }

// script passes its task through one named pipe, and reads its exit code from another.
const script = `#!/bin/sh -e
dir=$(dirname "$0")
rm -f "$dir/$$"
mkfifo "$dir/$$"
exec 3<>"$dir/$$"
echo "$$ $1 $SLUICE_TASK_ID $SLUICE_NODE" >"$dir/tasks"
read -r code <&3
exit "$code"
`

// Hook returns the path of a hook that has perform do its work. As with a real cloud, the work goes on if the
// hook is killed. An error fails the test as well as the task.
func Hook(t harness.TB, perform func(Task) error) string {
	t.Helper()
	dir := t.TempDir()
	path := filepath.Join(dir, "hook")
	// A process that is forked while the file is open for writing would keep it from being run.
	syscall.ForkLock.RLock()
	err := os.WriteFile(path, []byte(script), 0o755)
	syscall.ForkLock.RUnlock()
	harness.Check(t, err)
	harness.Check(t, syscall.Mkfifo(filepath.Join(dir, "tasks"), 0o600))
	tasks, err := os.OpenFile(filepath.Join(dir, "tasks"), os.O_RDWR, 0)
	harness.Check(t, err)

	var working sync.WaitGroup
	answer := func(pid string, task Task) {
		code := "0\n"
		if err := perform(task); err != nil && t.Context().Err() == nil {
			t.Errorf("%+v: %v", task, err)
			code = "1\n"
		}
		// Opened for reading too, a pipe takes the answer even if its hook is gone.
		if pipe, err := os.OpenFile(filepath.Join(dir, pid), os.O_RDWR, 0); err == nil {
			_, _ = pipe.WriteString(code)
			_ = pipe.Close()
		}
	}
	working.Go(func() {
		for lines := bufio.NewScanner(tasks); lines.Scan(); {
			var pid string
			var task Task
			if _, err := fmt.Sscan(lines.Text(), &pid, &task.Kind, &task.ID, &task.Node); err != nil {
				t.Errorf("the hook was run as %q: %v", lines.Text(), err)
			}
			working.Go(func() { answer(pid, task) })
		}
	})
	t.Cleanup(func() {
		_ = tasks.Close()
		working.Wait()
	})
	return path
}
