package cli

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/fsnotify/fsnotify"
	"github.com/spf13/pflag"

	"cni-ledger/cli/conflist"
	"cni-ledger/internal/netconf"
	"cni-ledger/state"
)

// A node is where a runtime looks for plugins and configs.
type node struct{ binDir, confDir string }

func defineNode(flags *pflag.FlagSet) *node {
	var n node
	flags.StringVar(&n.binDir, "bin-dir", "/opt/cni/bin", "the runtime's plugin directory")
	flags.StringVar(&n.confDir, "conf-dir", "/etc/cni/net.d", "the runtime's config directory")
	return &n
}

func (n *node) binary() string { return filepath.Join(n.binDir, netconf.Type) }

// configs lists the network configs in the runtimes' order. They use the first.
func (n *node) configs() (paths []string, err error) {
	entries, err := os.ReadDir(n.confDir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, entry := range entries {
		if !entry.IsDir() && slices.Contains([]string{".conf", ".conflist", ".json"}, filepath.Ext(entry.Name())) {
			paths = append(paths, filepath.Join(n.confDir, entry.Name()))
		}
	}
	return paths, err
}

func defineInstall(flags *pflag.FlagSet) func(*session) error {
	n := defineNode(flags)
	watch := flags.Bool("watch", false, "keep running, and wrap the network whenever it appears or is rewritten")
	binaryOnly := flags.Bool("binary-only", false, "wrap nothing, for a node where only NetworkAttachmentDefinitions use the ledger")
	return func(s *session) error {
		// The binary comes first: no config may name one that is not there.
		if err := s.placeBinary(n); err != nil {
			return err
		}
		step := func() (string, error) { return s.wrapFirst(n) }
		if *binaryOnly {
			step = func() (string, error) { return "wrapping nothing", nil }
		}
		if *watch {
			return s.watch(n.confDir, step)
		}
		outcome, err := step()
		if err == nil {
			say(s.stdout, "%s", outcome)
		}
		return err
	}
}

func (s *session) placeBinary(n *node) error {
	ours, err := os.ReadFile("/proc/self/exe")
	if err != nil {
		return err
	}
	if theirs, _ := os.ReadFile(n.binary()); bytes.Equal(ours, theirs) && syscall.Access(n.binary(), 1) == nil {
		say(s.stdout, "%s is up to date", n.binary())
		return nil
	}
	if err := os.MkdirAll(n.binDir, 0o755); err != nil {
		return err
	}
	if err := replaceFile(n.binary(), bytes.NewReader(ours), attributes{mode: 0o755}, nil); err != nil {
		return err
	}
	say(s.stdout, "installed %s", n.binary())
	return nil
}

func (s *session) wrapFirst(n *node) (outcome string, err error) {
	paths, err := n.configs()
	if err != nil {
		return "", err
	}
	if len(paths) == 0 {
		return "", fmt.Errorf("no network config in %s yet; `install --watch` waits for one", n.confDir)
	}
	file, err := s.wrap(paths[0])
	if err != nil {
		return "", err
	}
	changed, err := file.save()
	if changed && err == nil {
		say(s.stdout, "wrapped %s", file.path)
	}
	return fmt.Sprintf("network %s is behind the ledger", file.Networks[0].Name), err
}

// watch repeats step after each change in dir, until it is told to stop.
func (s *session) watch(dir string, step func() (string, error)) error {
	// The ticker covers a directory that does not exist yet, and the target of a link.
	const settle, fallback = 50 * time.Millisecond, 2 * time.Second
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, syscall.SIGINT)
	defer stop()
	watcher, err := fsnotify.NewWatcher()
	if err != nil {
		return fmt.Errorf("watch %s: %w", dir, err)
	}
	defer watcher.Close()
	timer := time.NewTimer(0)
	for last, due := "", true; ; {
		select {
		case <-ctx.Done():
			return nil
		case <-watcher.Errors:
		case <-watcher.Events:
			if !due {
				due = true
				timer.Reset(settle)
			}
		case <-timer.C:
			_ = watcher.Add(dir)
			outcome, err := step()
			if err != nil {
				outcome = "waiting: " + err.Error()
			}
			if outcome != last {
				say(s.stdout, "%s", outcome)
			}
			last, due = outcome, false
			timer.Reset(fallback)
		}
	}
}

func defineUninstall(flags *pflag.FlagSet) func(*session) error {
	n := defineNode(flags)
	purge := flags.Bool("purge", false, "remove the binary too; Multus and CRI-O need it until the pods added through it are gone")
	return func(s *session) error {
		paths, failures := n.configs()
		for _, path := range paths {
			file, err := editConfig(path, conflist.Unwrap)
			if err == nil {
				err = s.leave(file)
			} else if text, readErr := readConfig(path); readErr == nil && !bytes.Contains(text, []byte(netconf.Type)) {
				continue // Broken, but none of ours.
			}
			failures = errors.Join(failures, err)
		}
		if failures != nil {
			return failures
		}
		if !*purge {
			say(s.stdout, "%s stays, for DELs from cached configs; remove it with --purge", n.binary())
			return nil
		}
		return s.purge(n)
	}
}

func (s *session) purge(n *node) error {
	records, err := s.records()
	if err != nil {
		return err
	}
	observer := s.observer()
	for _, rec := range records {
		if rec.State == state.Attached && observer.Judge(rec).MayLive() {
			return fmt.Errorf("the binary stays: %s needs it for its DEL; unwrap that network first, with `unwrap -w` on this node", rec.Key)
		}
	}
	if err := os.Remove(n.binary()); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	say(s.stdout, "removed %s", n.binary())
	return nil
}
