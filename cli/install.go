package cli

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"syscall"

	"github.com/spf13/pflag"

	"cni-ledger/cli/conflist"
	"cni-ledger/internal/netconf"
	"cni-ledger/state"
)

// An installer puts the ledger in the path of a node's pods.
type installer struct {
	*session
	*node
	force   bool
	reverts reverts
	// rewrapped is set by a step that has written a config.
	rewrapped bool
	// gaveUp is set by a step that has left a config to another program.
	gaveUp bool
	// settings put the shims first. Finding them runs plugins, so it is done once.
	settings []string
}

func defineInstall(flags *pflag.FlagSet) func(*session) error {
	n := defineNode(flags)
	watch := flags.Bool("watch", false, "keep running, and put back whatever is rewritten or deleted")
	shims := flags.Bool("shims", false, "wrap nothing, and make a shim for each plugin, which protects every network with no edit")
	binaryOnly := flags.Bool("binary-only", false, "wrap nothing, for a node where only NetworkAttachmentDefinitions use the ledger")
	statusFD := flags.Int("status-fd", 0, "with --watch, write a line to this descriptor at each change: true if the install is in place, else false")
	force := flags.Bool("force", false, "wrap even if that may break the node")
	return func(s *session) error {
		if *shims && *binaryOnly {
			return usagef("give --shims or --binary-only, not both")
		}
		if err := n.locate(); err != nil && !*force {
			return err
		}
		if n.chosen != "" {
			say(s.stdout, "%s", n.chosen)
		}
		if finding := n.crampedDaemon(); finding != "" {
			say(s.stderr, "%s: warning: %s; %s", netconf.Type, finding, raiseDaemonMemory)
		}
		in := &installer{session: s, node: n, force: *force}
		step := in.wrapNetwork
		if *shims {
			step = in.linkShims
		} else if *binaryOnly {
			step = func() (string, error) { return "wrapping nothing", nil }
		}
		// The binary comes first: no config may name one that is not there.
		if err := in.placeBinary(); err != nil {
			return err
		}
		if *watch {
			return in.watch(step, statusFile(*statusFD))
		}
		outcome, err := step()
		if err == nil {
			in.report(outcome)
			in.adoptRunning()
		}
		return err
	}
}

func (in *installer) report(outcome string) { _, _ = fmt.Fprint(printableWriter{in.stdout}, outcome) }

// adoptRunning fails nothing: a pod that it misses is as safe as it was.
func (in *installer) adoptRunning() {
	adopted, _, err := in.adopt(in.node, false)
	if adopted > 0 {
		say(in.stdout, "adopted %s", count(adopted, "running attachment", "running attachments"))
	}
	if err != nil {
		_, _ = fmt.Fprintf(printableWriter{in.stderr}, "%s: warning: %v", netconf.Type, err)
	}
}

func (in *installer) placeBinary() error {
	const self = "/proc/self/exe"
	ours, err := os.Open(self)
	if err != nil {
		return err
	}
	defer ours.Close()
	if sum := checksum(self); sum != nil && bytes.Equal(sum, checksum(in.binary())) && syscall.Access(in.binary(), 1) == nil {
		say(in.stdout, "%s is up to date", in.binary())
		return nil
	}
	if err := os.MkdirAll(in.binDir, 0o755); err != nil {
		return err
	}
	if err := replaceFile(in.binary(), ours, attributes{mode: 0o755}, nil); err != nil {
		return err
	}
	say(in.stdout, "installed %s", in.binary())
	return nil
}

// checksum returns nil for a file that cannot be read.
func checksum(path string) []byte {
	file, err := os.Open(path)
	if err != nil {
		return nil
	}
	defer file.Close()
	hash := sha256.New()
	if _, err := io.Copy(hash, file); err != nil {
		return nil
	}
	return hash.Sum(nil)
}

// restoreBinary leaves another version alone: someone may have upgraded.
func (in *installer) restoreBinary() error {
	if _, err := os.Stat(in.binary()); errors.Is(err, fs.ErrNotExist) {
		return in.placeBinary()
	}
	return nil
}

func (in *installer) wrapNetwork() (outcome string, err error) {
	file, err := in.runtimeConfig()
	if err != nil {
		return "", err
	}
	if _, isMultus := file.multusEntry(); isMultus {
		return in.wrapClusterNetwork(file)
	}
	return in.wrapFile(file, file.Networks[0], conflist.Editor.Wrap)
}

// wrapClusterNetwork goes beneath Multus, which hides its networks' failures from whatever is around it.
func (in *installer) wrapClusterNetwork(multus *configFile) (outcome string, err error) {
	cluster, err := in.clusterNetwork(multus)
	if err == nil && cluster != nil {
		outcome, err = in.wrapFile(cluster, cluster.Networks[0], conflist.Editor.Wrap)
	}
	if err == nil && multus.Networks[0].Entry != nil {
		if multus, err = editConfig(multus.path, runtimeEditor(multus.path).Unwrap); err == nil {
			err = in.leave(multus)
		}
		if err == nil {
			multus, err = inspect(multus.path)
		}
	}
	if err == nil && len(multus.Networks[0].Inline) > 0 {
		outcome, err = in.wrapFile(multus, multus.Networks[0].Inline[0], conflist.Editor.WrapInline)
	}
	return outcome + "\nMultus's other networks are protected only if their definitions are wrapped, or by `install --shims`", err
}

type wrapping func(conflist.Editor, []byte, state.Store) (conflist.Edit, error)

func (in *installer) wrapFile(file *configFile, network conflist.Network, wrap wrapping) (outcome string, err error) {
	editor := runtimeEditor(file.path)
	editor.Force = in.force
	if file.Edit, err = wrap(editor, file.original, in.store); err != nil {
		return "", fmt.Errorf("%s: %w", file.path, err)
	}
	switch unchanged := bytes.Equal(file.Text, file.original); {
	case unchanged && network.Entry == nil:
		return "", fmt.Errorf("%s: %s", file.path, file.Warnings[len(file.Warnings)-1])
	case unchanged:
		in.reverts.wrapped(file.path)
	case in.reverts.tooMany(file.path):
		in.gaveUp = true
		return fmt.Sprintf("gave up on %s, so network %s is not protected: another program put it back %d times within a minute. "+
			"Tell that program to leave it alone (Cilium: cni.exclusive=false) and start this again, or use `install --shims`",
			file.path, network.Name, maxReverts), nil
	default:
		if err := in.save(file, network); err != nil {
			return "", err
		}
	}
	return fmt.Sprintf("network %s is behind the ledger", network.Name), nil
}

func (in *installer) save(file *configFile, network conflist.Network) (err error) {
	if !in.force {
		if err = in.checkBinDir(); err == nil {
			err = in.validate(network.Plain)
		}
	}
	if err != nil {
		return fmt.Errorf("%s is not wrapped: %w; --force wraps it anyway", file.path, err)
	}
	if _, err = file.save(); err == nil {
		in.reverts.wrapped(file.path)
		in.rewrapped = true
		in.warnOf(file)
		say(in.stdout, "wrapped %s", file.path)
	}
	return err
}
