// Package runtimes finds where the node's container runtimes look for CNI
// plugins and network configs.
package runtimes

import (
	"errors"
	"io/fs"
	"iter"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// The directories of a runtime whose config names none.
const (
	DefaultBinDir  = "/opt/cni/bin"
	DefaultConfDir = "/etc/cni/net.d"
)

// The runtimes' names.
const (
	Containerd = "containerd"
	CRIO       = "CRI-O"
)

// A Runtime is what one runtime's config says.
type Runtime struct {
	Name string
	// Source is the config's path.
	Source  string
	BinDirs []string
	ConfDir string
	// Network, if set, names the one that it takes.
	Network string
	// Path is the PATH that its plugins get, if it runs.
	Path string
}

// A kind of runtime is found by its process, or else by its config's usual places.
type kind struct {
	process string
	// places[0] is where the process looks unless its command line says otherwise.
	places []string
	// read returns no runtime if the config turns CNI off.
	read func(root, path string, args []string) ([]Runtime, error)
}

var kinds = []kind{
	{"containerd", []string{
		"/etc/containerd/config.toml",
		"/var/lib/rancher/k3s/agent/etc/containerd/config.toml",
		"/var/lib/rancher/rke2/agent/etc/containerd/config.toml",
		"/var/snap/microk8s/current/args/containerd.toml",
	}, readContainerd},
	{"crio", []string{"/etc/crio/crio.conf"}, readCRIO},
}

// Find returns the runtimes that run on the node under root, or else those that have a config there.
func Find(root string) (found []Runtime, failures error) {
	add := func(runtimes []Runtime, err error) {
		found, failures = append(found, runtimes...), errors.Join(failures, err)
	}
	for process, args := range commandLines(root) {
		for _, k := range kinds {
			if path := flagValue(args, "--config", "-c"); filepath.Base(strings.TrimSpace(args[0])) == k.process {
				runtimes, err := k.read(root, configOf(root, path, k.places), args)
				environment, _ := os.ReadFile(process + "/environ")
				for i := range runtimes {
					runtimes[i].Path = flagValue(strings.Split(string(environment), "\x00"), "PATH")
				}
				add(runtimes, err)
			}
		}
	}
	if len(found) > 0 {
		return found, failures
	}
	for _, k := range kinds {
		for _, path := range k.places {
			if exists(root+path) || exists(root+path+".d") {
				add(k.read(root, path, nil))
			}
		}
	}
	return found, failures
}

// configOf returns named, or else the most specific of the places that exists:
// the containerd of k3s hides its arguments.
func configOf(root, named string, places []string) string {
	if named != "" {
		return named
	}
	for _, path := range slices.Backward(places) {
		if exists(root + path) {
			return path
		}
	}
	return places[0]
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return !errors.Is(err, fs.ErrNotExist)
}

// commandLines leaves out processes that have other files than ours, such as a runtime in a container.
func commandLines(root string) iter.Seq2[string, []string] {
	return func(yield func(process string, args []string) bool) {
		processes, _ := filepath.Glob(root + "/proc/[0-9]*")
		for _, dir := range processes {
			line, _ := os.ReadFile(dir + "/cmdline")
			if len(line) > 0 && SameDir(dir+"/root", root+"/") && !yield(dir, strings.Split(string(line), "\x00")) {
				return
			}
		}
	}
}

func flagValues(args []string, names ...string) (values []string) {
	for i, arg := range args {
		switch name, value, joined := strings.Cut(arg, "="); {
		case !slices.Contains(names, name):
		case joined:
			values = append(values, value)
		case i+1 < len(args):
			values = append(values, args[i+1])
		}
	}
	return values
}

func flagValue(args []string, names ...string) string {
	values := append([]string{""}, flagValues(args, names...)...)
	return values[len(values)-1]
}

// SameDir reports whether two paths name one directory.
func SameDir(a, b string) bool {
	infoA, errA := os.Stat(a)
	infoB, errB := os.Stat(b)
	return filepath.Clean(a) == filepath.Clean(b) || errA == nil && errB == nil && os.SameFile(infoA, infoB)
}

// Uses reports whether the runtime looks for plugins in dir.
func (r Runtime) Uses(dir string) bool {
	return slices.ContainsFunc(r.BinDirs, func(own string) bool { return SameDir(own, dir) })
}
