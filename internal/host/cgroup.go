package host

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
)

// Release moves a process into the cgroups of PID 1, so that it does not end with our container or service.
func Release(pid int) error {
	return Do(func() error {
		enterCgroupNamespace()
		wanted, wantedErr := os.ReadFile("/proc/1/cgroup")
		present, presentErr := os.ReadFile(fmt.Sprintf("/proc/%d/cgroup", pid))
		mounts, mountsErr := mountinfo.GetMounts(mountinfo.FSTypeFilter("cgroup", "cgroup2"))
		failures := errors.Join(wantedErr, presentErr, mountsErr)
		for _, line := range strings.Fields(string(wanted)) {
			fields := strings.SplitN(line, ":", 3)
			if len(fields) < 3 || slices.Contains(strings.Fields(string(present)), line) {
				continue
			}
			controller, _, _ := strings.Cut(fields[1], ",")
			if i := slices.IndexFunc(mounts, func(m *mountinfo.Info) bool {
				return m.Root == "/" && (controller == "" && m.FSType == "cgroup2" || slices.Contains(strings.Split(m.VFSOptions, ","), controller))
			}); i >= 0 {
				failures = errors.Join(failures, os.WriteFile(filepath.Join(mounts[i].Mountpoint, fields[2], "cgroup.procs"), []byte(strconv.Itoa(pid)), 0))
			}
		}
		return failures
	})
}

// enterCgroupNamespace is for within Do. From a container's, no cgroup outside can be named.
func enterCgroupNamespace() {
	if first, err := os.Open("/proc/1/ns/cgroup"); err == nil {
		_ = unix.Setns(int(first.Fd()), unix.CLONE_NEWCGROUP)
		_ = first.Close()
	}
}
