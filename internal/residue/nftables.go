package residue

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
)

func nftTool() *tool {
	return &tool{
		backEnd: "nftables", list: []string{"nft", "--json", "list", "ruleset"}, parse: parseRuleset,
		command: []string{"nft", "--file", "-"},
	}
}

// maxComment is where the plugins cut a comment off.
const maxComment = 128

var hostPortChains = []string{"hostports", "hostip_hostports", "masquerading"}

type nftRule struct {
	Family, Table, Chain, Comment string
	Handle                        uint64
	Expr                          json.RawMessage
}

// parseRuleset reads the output of nft --json list ruleset.
func parseRuleset(nft *tool, listed []byte) ([]*ruleSet, error) {
	var ruleset struct{ Nftables []struct{ Rule nftRule } }
	err := json.Unmarshal(listed, &ruleset)
	var sets ruleSets
	for _, object := range ruleset.Nftables {
		rule, fresh := object.Rule, ruleSet{tool: nft}
		switch {
		case rule.Table == "cni_hostport" && slices.Contains(hostPortChains, rule.Chain):
			fresh.what, fresh.containerID = hostPort, rule.Comment
		case rule.Table == "cni_plugins_masquerade" && rule.Chain == "masq_checks":
			// The comment is "HASH, net: NETWORK, if: IFNAME, id: ID".
			_, rest, _ := strings.Cut(rule.Comment, ", net: ")
			fresh.network, rest, _ = strings.Cut(rest, ", if: ")
			_, fresh.containerID, _ = strings.Cut(rest, ", id: ")
			fresh.what, fresh.truncated = masquerade, len(rule.Comment) >= maxComment
		}
		if fresh.what == "" || rule.Comment == "" {
			continue
		}
		set := sets.get(rule.Family+rule.Table+rule.Comment, fresh)
		removal := fmt.Sprintf("delete rule %s %s %s handle %d", rule.Family, rule.Table, rule.Chain, rule.Handle)
		set.removal = append(set.removal, removal)
		set.addAddress(rule.podAddress())
	}
	return sets.all, err
}

// podAddress returns where a rule sends packets, or the one source that it matches.
func (r nftRule) podAddress() (address string) {
	var expressions []struct {
		DNAT  struct{ Addr string }
		Match struct {
			Left  struct{ Payload struct{ Field string } }
			Right json.RawMessage
		}
	}
	_ = json.Unmarshal(r.Expr, &expressions)
	for _, expression := range expressions {
		if expression.DNAT.Addr != "" {
			return expression.DNAT.Addr
		}
		if expression.Match.Left.Payload.Field == "saddr" {
			_ = json.Unmarshal(expression.Match.Right, &address)
		}
	}
	return address
}
