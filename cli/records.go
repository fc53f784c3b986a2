package cli

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"cni-ledger/internal/netconf"
	"cni-ledger/state"
)

// records returns the readable records, oldest first, and warns of the others.
func (s *session) records() ([]*state.Record, error) {
	records, unreadable, err := s.store.ReadAll()
	for _, problem := range unreadable {
		say(s.stderr, "%s: warning: %v", netconf.Type, problem)
	}
	for _, rec := range records {
		if rec.Damage != "" {
			say(s.stderr, "%s: warning: %s: damaged record: %s", netconf.Type, s.store.RecordPath(rec.Name()), rec.Damage)
		}
	}
	slices.SortStableFunc(records, func(a, b *state.Record) int { return a.Created.Compare(b.Created) })
	return records, err
}

// podOf returns namespace/name, or as much of that as is known.
func podOf(rec *state.Record) string {
	namespace, name := rec.Pod()
	if namespace == "" || name == "" {
		return name
	}
	return namespace + "/" + name
}

// A selector narrows an ID down to some of its container's attachments.
type selector struct{ network, ifname string }

func defineSelector(flags *pflag.FlagSet) *selector {
	var narrow selector
	flags.StringVar(&narrow.network, "network", "", "only attachments on this network")
	flags.StringVar(&narrow.ifname, "ifname", "", "only attachments with this interface name")
	return &narrow
}

func (narrow *selector) rejects(rec *state.Record) bool {
	return cmp.Or(narrow.network, rec.Network) != rec.Network || cmp.Or(narrow.ifname, rec.IfName) != rec.IfName
}

// find returns the attachments that the operand names. A whole container ID
// wins over pod names and prefixes, so that every container can be named alone.
func (s *session) find(narrow *selector) ([]*state.Record, error) {
	records, err := s.records()
	if err != nil {
		return nil, err
	}
	exact := slices.ContainsFunc(records, func(rec *state.Record) bool { return rec.ContainerID == s.operand })
	records = slices.DeleteFunc(records, func(rec *state.Record) bool {
		_, pod := rec.Pod()
		loosely := strings.HasPrefix(rec.ContainerID, s.operand) || pod == s.operand || podOf(rec) == s.operand
		return narrow.rejects(rec) || rec.ContainerID != s.operand && (exact || !loosely)
	})
	if len(records) == 0 {
		return nil, fmt.Errorf("no attachment matches %q; see `%s`", s.operand, s.suggest("list"))
	}
	return records, nil
}

// suggest returns a command line that acts on this session's ledger.
func (s *session) suggest(words ...string) string {
	if s.store.DataDir != state.DefaultDataDir {
		words = append(words, "--data-dir", s.store.DataDir)
	}
	if s.store.RunDir != state.DefaultRunDir {
		words = append(words, "--run-dir", s.store.RunDir)
	}
	line := netconf.Type
	for _, word := range words {
		line += " " + shellWord(word)
	}
	return line
}
