package liveness

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"cni-ledger/state/pin"
)

// BootTime returns when the kernel started, or the zero time.
func BootTime() time.Time {
	var uptime unix.Timespec
	if unix.ClockGettime(unix.CLOCK_BOOTTIME, &uptime) != nil {
		return time.Time{}
	}
	return time.Now().Add(-time.Duration(uptime.Nano()))
}

// Blind says why this process may not see all of the node, or returns nil. It
// is for pods with no record, which would say where their runtime was. files
// are some that the runtime or its plugins have written.
func Blind(files []string) error {
	if os.Geteuid() != 0 {
		return errors.New("this process is not root")
	}
	if self, _ := os.Readlink("/proc/self"); self != strconv.Itoa(os.Getpid()) || self == "1" {
		return errors.New("this process is in a PID namespace of its own")
	}
	for kind, name := range map[string]string{"mnt": "mount", "net": "network"} {
		ours, _ := os.Readlink("/proc/thread-self/ns/" + kind)
		if first, err := os.Readlink("/proc/1/ns/" + kind); err != nil || first != ours {
			return fmt.Errorf("this process is not in the %s namespace of PID 1", name)
		}
	}
	// A node may have a PID namespace, as kind's do. But one that is younger than the node's pods is a container's.
	if pin.SeesProcessesOf(0) {
		return nil
	}
	started, err := initStarted()
	for _, path := range files {
		var stat unix.Stat_t
		if err == nil && unix.Lstat(path, &stat) == nil && time.Unix(stat.Ctim.Unix()).Before(started) {
			return fmt.Errorf("this process is in a container, which is younger than %s", path)
		}
	}
	return err
}

func initStarted() (time.Time, error) {
	const tick, startField = 10 * time.Millisecond, 19
	stat, err := os.ReadFile("/proc/1/stat")
	fields := strings.Fields(string(stat[strings.LastIndexByte(string(stat), ')')+1:]))
	if err != nil || len(fields) <= startField {
		return time.Time{}, errors.New("PID 1 cannot be seen")
	}
	ticks, err := strconv.Atoi(fields[startField])
	// A file's times lag by up to a tick.
	return BootTime().Add(time.Duration(ticks-1) * tick), err
}
