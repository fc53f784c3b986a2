package netconf

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

func TestAssignIPs(t *testing.T) {
	const (
		both  = `{"ips":true,"mac":true}`
		plain = `{"type":"a"},{"type":"b"}`
		ips   = `{"ips":["10.0.0.2"]}`
	)
	for name, c := range map[string]struct {
		capabilities, delegates string
		sandbox, claimed        bool
		// want is each delegate's runtimeConfig.
		want []string
	}{
		"the first gets them": {both, plain, false, true, []string{ips, ""}},
		"a sandbox":           {both, plain, true, false, []string{"", ""}},
		"the entry lacks ips": {`{"mac":true}`, plain, false, true, []string{"", ""}},
		"no delegates":        {both, "", false, true, nil},
		"another declares them": {
			both, `{"type":"a"},{"type":"b","capabilities":{"ips":true}}`, false, true, []string{"", ips},
		},
		"a sandbox's delegate declares them": {
			both, `{"type":"a","capabilities":{"ips":true}}`, true, true, []string{ips},
		},
		"the first keeps its own": {
			both, `{"type":"a","Capabilities":{"mac":true,"ips":false}}`, false, true,
			[]string{`{"ips":["10.0.0.2"],"mac":"m"}`},
		},
	} {
		const entry = `{"capabilities":%s,"runtimeConfig":{"ips":["10.0.0.2"],"mac":"m"},"delegates":[%s]}`
		config := Parse(fmt.Appendf(nil, entry, c.capabilities, c.delegates))
		config.AssignIPs(c.sandbox)
		var got []string
		for _, d := range config.Chain.Delegates {
			got = append(got, string(Input("pods", &config.Chain, d)["runtimeConfig"]))
		}
		if err := config.UndeclaredCapability(); err != nil || !slices.Equal(got, c.want) {
			t.Errorf("%s: got %q, %v", name, got, err)
		}
		if claimed := RequestsOf(&config.Chain, "").Addresses; c.claimed != (len(claimed) > 0) {
			t.Errorf("%s: claims %q", name, claimed)
		}
	}
}

func TestRefusalNamesTheCureForPodman(t *testing.T) {
	const entry = `{"capabilities":%s,"delegates":[{"type":"a","capabilities":{"portMappings":true}}]}`
	hinted := map[string]bool{`{"ips":true}`: true, `{}`: false, `{"ips":true,"mac":true}`: false}
	for capabilities, want := range hinted {
		err := Parse(fmt.Appendf(nil, entry, capabilities)).UndeclaredCapability()
		if err == nil || strings.Contains(err.Error(), `add "ips": true`) != want {
			t.Errorf("%s: got %v", capabilities, err)
		}
	}
}
