package runtimes

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
)

// MemoryLimit returns the lowest limit, in bytes, on the cgroups of the process
// with this name on the node under root. It returns 0 if it finds none.
func MemoryLimit(root, process string) (lowest uint64) {
	paths, _ := filepath.Glob(root + "/proc/[0-9]*/comm")
	for _, path := range paths {
		if name, _ := os.ReadFile(path); strings.TrimSpace(string(name)) != process {
			continue
		}
		table, _ := os.ReadFile(filepath.Join(filepath.Dir(path), "cgroup"))
		for _, line := range strings.Fields(string(table)) {
			mount, file := "/sys/fs/cgroup/memory", "memory.limit_in_bytes"
			_, cgroup, found := strings.Cut(line, ":memory:/")
			if !found {
				mount, file = "/sys/fs/cgroup", "memory.max"
				cgroup, found = strings.CutPrefix(line, "0::/")
			}
			for dir := "/" + cgroup; found; dir = filepath.Dir(dir) {
				text, _ := os.ReadFile(filepath.Join(root, mount, dir, file))
				if limit, err := strconv.ParseUint(strings.TrimSpace(string(text)), 10, 64); err == nil && (lowest == 0 || limit < lowest) {
					lowest = limit
				}
				found = dir != "/"
			}
		}
	}
	return lowest
}
