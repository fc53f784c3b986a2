package delegate

import (
	"bytes"
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"
)

// A process is one entry of /proc.
type process struct {
	pid, parent, group, session, threads int
	state                                byte
	// start is in clock ticks since boot; with pid, it names the process for good.
	start uint64
	// environment is the size of /proc/PID/environ, or -1 in the middle of an exec.
	environment int
}

func readProcess(pid int) (process, bool) { return readStat(fmt.Sprintf("/proc/%d/stat", pid), pid) }

func readStat(path string, pid int) (process, bool) {
	data, _ := os.ReadFile(path)
	// The command name, in parentheses, may contain anything.
	fields := strings.Fields(string(data[bytes.LastIndexByte(data, ')')+1:]))
	if len(fields) < 49 {
		return process{}, false
	}
	p := process{pid: pid, state: fields[0][0]}
	p.parent, _ = strconv.Atoi(fields[1])
	p.group, _ = strconv.Atoi(fields[2])
	p.session, _ = strconv.Atoi(fields[3])
	p.threads, _ = strconv.Atoi(fields[17])
	p.start, _ = strconv.ParseUint(fields[19], 10, 64)
	from, _ := strconv.ParseUint(fields[47], 10, 64)
	to, _ := strconv.ParseUint(fields[48], 10, 64)
	p.environment = int(to - from)
	// An exec sets the start of the code after it has laid out the environment.
	if hasMemory, hasCode := fields[20] != "0", fields[23] != "0"; hasMemory && !hasCode {
		p.environment = -1
	}
	return p, true
}

// processes lists every living process but this one, parents before children.
func processes() ([]process, error) {
	entries, err := os.ReadDir("/proc")
	var all []process
	for _, entry := range entries {
		pid, notNumber := strconv.Atoi(entry.Name())
		if notNumber != nil || pid == os.Getpid() {
			continue
		}
		if p, found := readProcess(pid); found && (p.state != 'Z' || p.threads > 1) {
			all = append(all, p)
		}
	}
	slices.SortFunc(all, func(a, b process) int { return cmp.Or(cmp.Compare(a.start, b.start), cmp.Compare(a.pid, b.pid)) })
	return all, err
}

// mark returns the tokens in the process's environment, and whether it has MarkVariable at all.
func (p process) mark() ([]string, bool) {
	for variable := range bytes.SplitSeq(p.readEnvironment(), []byte{0}) {
		if value, found := bytes.CutPrefix(variable, []byte(MarkVariable+"=")); found {
			return strings.Fields(string(value)), true
		}
	}
	return nil, false
}

// readEnvironment waits out an exec, during which the environment reads as
// empty or cut short. A call that has just begun is likely to be in one.
func (p process) readEnvironment() []byte {
	for deadline := time.Now().Add(time.Second); ; time.Sleep(time.Millisecond) {
		environment, err := os.ReadFile(fmt.Sprintf("/proc/%d/environ", p.pid))
		now, found := readProcess(p.pid)
		if err != nil || !found || now.environment == len(environment) || time.Now().After(deadline) {
			return environment
		}
	}
}

// working reports whether any thread is running, or inside an uninterruptible system call.
func (p process) working() bool {
	threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/stat", p.pid))
	return slices.ContainsFunc(threads, func(path string) bool {
		thread, _ := readStat(path, p.pid)
		return thread.state == 'R' || thread.state == 'D'
	})
}
