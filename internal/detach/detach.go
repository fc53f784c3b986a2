// Package detach runs the reaper as a background process: one for each ledger,
// independent of the call that started it, and replaced when its binary is.
package detach

import (
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"cni-ledger/plugin/delegate"
	"cni-ledger/state"
)

// ownPath is read once, since the kernel's answer follows a binary that is renamed.
var ownPath = sync.OnceValue(func() string {
	path, _ := os.Executable()
	return path
})

// Start starts a reaper that has nothing of the caller's: not its pipes,
// for which a runtime waits, nor its session, directory or CNI variables.
func Start(store state.Store, strayGrace time.Duration) error {
	return StartFrom(ownPath(), store, strayGrace)
}

// StartFrom is Start with another copy of the binary.
func StartFrom(binary string, store state.Store, strayGrace time.Duration) error {
	_, err := start(binary, store, strayGrace)
	return err
}

func start(binary string, store state.Store, strayGrace time.Duration) (pid int, err error) {
	cmd := exec.Command(binary, "reaper",
		"--data-dir", store.DataDir, "--run-dir", store.RunDir, "--grace", strayGrace.String())
	cmd.Env = slices.DeleteFunc(os.Environ(), func(variable string) bool { return strings.HasPrefix(variable, "CNI_") })
	cmd.Env = append(cmd.Env, delegate.MarkVariable+"=")
	cmd.Dir = "/"
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if err := cmd.Start(); err != nil {
		return 0, err
	}
	go func() { _ = cmd.Wait() }() // A reaper outlives a successor that fails, and must not keep its zombie.
	return cmd.Process.Pid, nil
}
