package residue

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

	"cni-ledger/internal/netconf"
	"cni-ledger/plugin/delegate"
)

var _ = register(Source{Kind: "rule", One: "set of NAT rules", Many: "sets of NAT rules", Stage: 1, List: listRules})

// A ruleSet is the rules that one plugin made for one container, in one table.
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
	// path is searched for its programs. withFilter adds the rules of the firewall plugin.
	path       string
	withFilter bool
}

const toolTimeout = time.Minute

func (t *tool) run(ctx context.Context, stdin string, command []string) ([]byte, error) {
	binary, err := delegate.Find(command[0], t.path)
	if err != nil {
		return nil, exec.ErrNotFound
	}
	ctx, cancel := context.WithTimeout(ctx, toolTimeout)
	defer cancel()
	var stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, binary, command[1:]...)
	cmd.Stdin, cmd.Stderr = strings.NewReader(stdin), &stderr
	cmd.WaitDelay = 100 * time.Millisecond
	output, err := cmd.Output()
	if err != nil && stderr.Len() > 0 {
		err = fmt.Errorf("%s: %.300s", command[0], strings.TrimSpace(stderr.String()))
	}
	return output, err
}

func (t *tool) apply(ctx context.Context, sets ...*ruleSet) error {
	script := []string{t.first}
	for _, set := range sets {
		script = append(script, set.removal...)
	}
	_, err := t.run(ctx, strings.Join(append(script, t.last, ""), "\n"), t.command)
	return err
}

// toolsFor spares one network the listing, which is slow on a large node, if its plugins make no rules.
func toolsFor(scope Scope) []*tool {
	wanted, byAddress := scope.WholeNode, false
	for _, chains := range scope.Chains {
		for _, d := range chains[0].Delegates {
			wanted = wanted || netconf.MakesRules(&chains[0], d)
			byAddress = byAddress || netconf.TraitsOf(d.Type).RulesByAddress
		}
	}
	if !wanted {
		return nil
	}
	tools := append(iptablesTools(scope.Path), nftTool())
	for _, t := range tools {
		// Only a record says whose such a rule was.
		t.path, t.withFilter = scope.Path, byAddress && !scope.WholeNode
	}
	return tools
}

// listRules lists no table by name, which would create it.
func listRules(ctx context.Context, scope Scope) (l Listing) {
	var sets []*ruleSet
	for _, t := range toolsFor(scope) {
		output, err := t.run(ctx, "", t.list)
		// A plugin that ran without the tool has made no rules with it.
		if errors.Is(err, exec.ErrNotFound) && !scope.WholeNode {
			continue
		}
		if errors.Is(err, exec.ErrNotFound) {
			l.Failures = append(l.Failures, fmt.Sprintf("NAT rules that %s would show: it is not on PATH", t.list[0]))
			continue
		}
		var found []*ruleSet
		if err == nil {
			found, err = t.parse(t, output)
		}
		l.fail("NAT rules", err)
		sets = append(sets, found...)
	}
	for _, set := range sets {
		l.Items = append(l.Items, set.item())
	}
	l.Remove = func(ctx context.Context, wanted func(Item) bool) map[string]error {
		return removeRules(ctx, sets, wanted)
	}
	return l
}

func (r *ruleSet) item() Item {
	item := Item{ID: r.tool.command[0] + r.removal[0], Version: strings.Join(r.removal, "\n")}
	item.Network, item.ContainerID, item.CutID, item.Addresses = r.network, r.containerID, r.truncated, r.addresses
	item.ByAddress = r.what == forwarding
	item.Subject = fmt.Sprintf("%s rules in %s; ", r.what, r.tool.backEnd)
	return item
}

func removeRules(ctx context.Context, sets []*ruleSet, wanted func(Item) bool) map[string]error {
	byTool, outcomes := map[*tool][]*ruleSet{}, map[string]error{}
	for _, set := range sets {
		if wanted(set.item()) {
			byTool[set.tool] = append(byTool[set.tool], set)
		}
	}
	for t, own := range byTool {
		err := t.apply(ctx, own...)
		for _, set := range own {
			outcomes[set.item().ID] = nil
			// One rule that has gone meanwhile fails the whole script.
			if err != nil {
				outcomes[set.item().ID] = t.apply(ctx, set)
			}
		}
	}
	return outcomes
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
	address, err := netip.ParseAddr(text)
	if err == nil && !address.IsLoopback() && !slices.Contains(r.addresses, address) {
		r.addresses = append(r.addresses, address)
	}
}

const (
	masquerade = "masquerade"
	hostPort   = "host port"
	forwarding = "firewall"
)
