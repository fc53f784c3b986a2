// Package cli implements the operator's commands.
package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"cni-ledger/internal/attachment"
	"cni-ledger/internal/console"
	"cni-ledger/internal/dirflag"
	"cni-ledger/internal/host"
	"cni-ledger/internal/liveness"
	"cni-ledger/internal/netconf"
	"cni-ledger/internal/node/kernel"
	"cni-ledger/state"
)

type command struct {
	name string
	// operand names the one argument that the command takes, if any.
	operand string
	summary string
	// define adds the command's flags and returns its body.
	define func(*pflag.FlagSet) action
}

type action = func(*session) error

func commands() []command {
	return []command{
		{"audit", "", "Find what dead pods have left on this node, and with --fix give it back", defineAudit},
		{"list", "", "List the attachments", defineList},
		{"show", "ID", "Explain an attachment, by container-ID prefix or pod name", defineShow},
		{"gc", "", "Tear down what is dead, and say why", defineGC},
		{"release", "ID", "Tear an attachment down now, by container-ID prefix or pod name", defineRelease},
		{"wrap", "FILE", "Put the chain of a .conf, .conflist or NetworkAttachmentDefinition behind the ledger", defineWrap},
		{"unwrap", "FILE", "Take a chain out from behind the ledger", defineUnwrap},
		{"install", "", "Place the binary, and wrap the node's network or make shims", defineInstall},
		{"adopt", "", "Protect the pods that were already running (install does this too)", defineAdopt},
		{"uninstall", "", "Unwrap the node's networks and end its shims, leaving running pods running", defineUninstall},
		{"doctor", "", "Check the node and its configs", defineDoctor},
		{"metrics", "", "Print Prometheus metrics", defineMetrics},
		{"version", "", "Print the version", defineVersion},
		{"reaper", "", "Watch the ledger until it is empty (the plugin starts this by itself)", defineReaper},
	}
}

// A session is one run of one command.
type session struct {
	store          state.Store
	flags          *pflag.FlagSet
	operand        string
	stdout, stderr io.Writer
}

func (s *session) ledger() *attachment.Ledger {
	return &attachment.Ledger{Store: s.store, Messages: s.messages()}
}

// messages takes what delegates print.
func (s *session) messages() io.Writer { return console.Lines{To: s.stderr} }

func (s *session) suggest(words ...string) string { return console.Suggest(s.store, words...) }

func (s *session) observer() liveness.Observer {
	return s.ledger().Observer()
}

// checkView fails a command that would take a ledger that it cannot see for an empty one.
func (s *session) checkView(command string) error {
	var hidden error
	switch command {
	case "list", "show", "release", "metrics":
		hidden = kernel.Hides(s.store.DataDir)
	case "doctor":
		hidden = cmp.Or(kernel.Hides(s.store.DataDir), kernel.Hides(s.store.RunDir))
	case "gc": // It says of each pin that it can see that it is in doubt.
		if pins, _ := s.store.Pins(); len(pins) == 0 {
			hidden = kernel.Hides(s.store.DataDir)
		}
	}
	if hidden != nil {
		return fmt.Errorf("cannot see the node's ledger: %w; run this on the node itself, or in the agent's pod", hidden)
	}
	return nil
}

// errReported fails a command whose output has already said why.
var errReported = errors.New("see the output")

// A usageError ends a command with exit status 2.
type usageError struct{ error }

func usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

// Main runs a command line and returns the exit status.
func Main(args []string, stdout, stderr io.Writer) int {
	out := &checkedWriter{to: stdout}
	err := run(args, out, stderr)
	if err == nil {
		err = out.err
	}
	if err == nil {
		return 0
	}
	if !errors.Is(err, errReported) {
		reportError(stderr, err)
	}
	if _, wrongUsage := errors.AsType[usageError](err); wrongUsage {
		return 2
	}
	return 1
}

func reportError(stderr io.Writer, err error) {
	if joined, several := err.(interface{ Unwrap() []error }); several && err.Error() == errors.Join(joined.Unwrap()...).Error() {
		for _, one := range joined.Unwrap() {
			reportError(stderr, one)
		}
		return
	}
	say(stderr, "%s: %v", netconf.Type, err)
}

func run(args []string, stdout, stderr io.Writer) error {
	if os.Getenv(host.EnterVariable) != "" {
		return fmt.Errorf("cannot see the node, as %s asks: %w; a pod needs hostPID, hostNetwork and privileges", host.EnterVariable, host.Become())
	}
	args = commandFirst(args)
	switch {
	case len(args) == 0:
		printOverview(stderr)
		return usagef("no command given, and CNI_COMMAND is not set")
	case args[0] == "help" && len(args) > 1:
		args = []string{args[1], "--help"}
	case slices.Contains([]string{"help", "--help", "-h"}, args[0]):
		printOverview(stdout)
		return nil
	case args[0] == "--version":
		args[0] = "version"
	}
	index := slices.IndexFunc(commands(), func(c command) bool { return c.name == args[0] })
	if index < 0 {
		return usagef("unknown command %q; see `%s --help`", args[0], netconf.Type)
	}
	return commands()[index].run(args[1:], stdout, stderr)
}

// commandFirst lets the flags that all commands share stand before the command.
func commandFirst(args []string) []string {
	for i := 0; i < len(args); i++ {
		switch name, _, hasValue := strings.Cut(args[i], "="); {
		case name != "--data-dir" && name != "--run-dir":
			return slices.Concat(args[i:i+1], args[:i], args[i+1:])
		case !hasValue:
			i++
		}
	}
	return nil
}

func (c command) run(args []string, stdout, stderr io.Writer) (err error) {
	flags := pflag.NewFlagSet(c.name, pflag.ContinueOnError)
	flags.SortFlags = false
	flags.SetOutput(io.Discard)
	body := c.define(flags)
	dataDir := flags.String("data-dir", state.DefaultDataDir, "the ledger's dataDir")
	runDir := flags.String("run-dir", state.DefaultRunDir, "the ledger's runDir")
	help := flags.BoolP("help", "h", false, "print this help")

	synopsis := strings.TrimSpace(netconf.Type + " " + c.name + " [flags] " + c.operand)
	switch err := flags.Parse(args); {
	case err != nil:
		return usagef("%v; see `%s %s --help`", err, netconf.Type, c.name)
	case *help:
		_, _ = fmt.Fprintf(stdout, "%s.\n\nUsage:\n  %s\n\nFlags:\n%s", c.summary, synopsis, flags.FlagUsages())
		return nil
	case flags.NArg() != len(strings.Fields(c.operand)) || c.operand != "" && flags.Arg(0) == "":
		return usagef("usage: %s", synopsis)
	case *dataDir == "" || *runDir == "":
		return usagef("--data-dir and --run-dir must not be empty")
	}
	if err := dirflag.FromEnvironment(flags); err != nil {
		return err
	}
	s := &session{flags: flags, operand: flags.Arg(0), stdout: stdout, stderr: stderr}
	if s.store.DataDir, err = filepath.Abs(*dataDir); err != nil {
		return err
	}
	if s.store.RunDir, err = filepath.Abs(*runDir); err != nil {
		return err
	}
	if err := s.checkView(c.name); err != nil {
		return err
	}
	// Plugins and audit run iptables, which the PATH of a user's shell or of cron may lack.
	for _, dir := range []string{"/usr/sbin", "/sbin"} {
		if path := filepath.SplitList(os.Getenv("PATH")); !slices.Contains(path, dir) {
			_ = os.Setenv("PATH", strings.Join(append(path, dir), ":"))
		}
	}
	return body(s)
}

func printOverview(out io.Writer) {
	_, _ = fmt.Fprintf(out, "%s runs CNI plugins as a transaction. These commands inspect and repair its ledger.\n\n"+
		"Usage:\n  %[1]s COMMAND [flags]\n\nCommands:\n", netconf.Type)
	for _, c := range commands() {
		say(out, "  %-10s %s", c.name, c.summary)
	}
	_, _ = fmt.Fprintf(out, "\nEvery command takes --help, --data-dir and --run-dir.\n")
}
