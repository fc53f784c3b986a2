package audit

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os/exec"
	"slices"
	"strings"
	"time"
)

// A ruleSet is the NAT rules that one plugin made for one container, in one table.
type ruleSet struct {
	// tool loads a script for the table.
	tool *tool
	// what says what the rules are for.
	what string
	// network is empty where the rules do not say. containerID may be cut short.
	network, containerID string
	truncated            bool
	addresses            []netip.Addr
	// removal are the lines of a script that removes them.
	removal []string
}

// A tool lists rules, and removes them.
type tool struct {
	backEnd string
	list    []string
	parse   func(*tool, []byte) ([]*ruleSet, error)
	// command applies a whole script, or none of it.
	command     []string
	first, last string
}

const toolTimeout = time.Minute

func run(stdin string, command ...string) ([]byte, error) {
	ctx, cancel := context.WithTimeout(context.Background(), toolTimeout)
	defer cancel()
	var stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, command[0], command[1:]...)
	cmd.Stdin, cmd.Stderr = strings.NewReader(stdin), &stderr
	output, err := cmd.Output()
	if err != nil && stderr.Len() > 0 {
		err = fmt.Errorf("%s: %.300s", command[0], strings.TrimSpace(stderr.String()))
	}
	return output, err
}

func (t *tool) remove(leaks ...Leak) error {
	script := []string{t.first}
	for _, l := range leaks {
		script = append(script, l.rules.removal...)
	}
	_, err := run(strings.Join(append(script, t.last, ""), "\n"), t.command...)
	return err
}

// readRules lists no table by name, which would create it.
func (e *evidence) readRules() (sets []*ruleSet) {
	for _, source := range append(iptablesTools(), nftTool()) {
		output, err := run("", source.list...)
		if errors.Is(err, exec.ErrNotFound) {
			e.failures = append(e.failures, fmt.Sprintf("NAT rules that %s would show: it is not on PATH", source.list[0]))
			continue
		}
		var found []*ruleSet
		if err == nil {
			found, err = source.parse(source, output)
		}
		e.fail("NAT rules", err)
		sets = append(sets, found...)
	}
	return sets
}

// unchanged returns the sets that both readings have, line for line.
func unchanged(before, after []*ruleSet) []*ruleSet {
	text := func(set *ruleSet) string { return set.tool.command[0] + strings.Join(set.removal, "\n") }
	seen := map[string]bool{}
	for _, set := range before {
		seen[text(set)] = true
	}
	return slices.DeleteFunc(after, func(set *ruleSet) bool { return !seen[text(set)] })
}

// ruleSets collects sets in the order in which they are first met.
type ruleSets struct {
	all   []*ruleSet
	byKey map[string]*ruleSet
}

func (s *ruleSets) get(key string, fresh ruleSet) *ruleSet {
	if s.byKey == nil {
		s.byKey = map[string]*ruleSet{}
	}
	if s.byKey[key] == nil {
		s.byKey[key] = &fresh
		s.all = append(s.all, &fresh)
	}
	return s.byKey[key]
}

func (r *ruleSet) addAddress(text string) {
	if address, err := netip.ParseAddr(text); err == nil && !address.IsLoopback() && !slices.Contains(r.addresses, address) {
		r.addresses = append(r.addresses, address)
	}
}

const (
	masquerade = "masquerade"
	hostPort   = "host port"
)
