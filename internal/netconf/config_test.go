package netconf

import (
	"encoding/json"
	"errors"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"cni-ledger/state"
)

func TestDefaults(t *testing.T) {
	c := Parse([]byte(`{"name":"pods","timeout":null,"delegates":[{"type":"bridge"},{"type":"ovs"},{"type":"ovs","ledger":{"netnsPath":"pin","timeout":"1s"}}]}`))
	if err := c.Err(); err != nil {
		t.Fatal(err)
	}
	if want := (state.Store{DataDir: "/var/lib/cni/ledger", RunDir: "/run/cni-ledger"}); c.Store != want {
		t.Errorf("got %+v", c.Store)
	}
	if want := (state.Options{MaxHold: 10 * time.Minute, OrphanGrace: 2 * time.Second, AutoOnDelError: true, Reaper: true}); c.Options != want {
		t.Errorf("got %+v", c.Options)
	}
	d := c.Chain.Delegates
	if d[0].Timeout != 2*time.Minute || d[2].Timeout != time.Second || d[0].RuntimePath || !d[1].RuntimePath || d[2].RuntimePath {
		t.Errorf("got %+v", d)
	}
}

func FuzzParseConfig(f *testing.F) {
	for _, seed := range []string{
		`{"cniVersion":"1.1.0","name":"pods","capabilities":{"mac":true},"runtimeConfig":{"mac":"x","deviceID":"d"},"args":{"cni":{"a":1}},` +
			`"delegates":[{"type":"bridge","capabilities":{"mac":true},"args":{"cni":7},"ipam":{"type":"dhcp"},"ledger":{"cniVersion":"0.2.0"}}]}`,
		`{"cniVersion":"0.2.0","prevResult":{"ip4":{"ip":"10.0.0.2/24"}},"delegates":[{"type":"a","token":"secret"}]}`,
		`{"dataDir":"..","timeout":"-1s","delegates":[null,{"type":"../a"}],"cni.dev/attachments":[{}]}`,
		`null`, `[]`, ``,
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		c := Parse(data)
		if !filepath.IsAbs(c.Store.DataDir) || !filepath.IsAbs(c.Store.RunDir) || len(c.Chain.Delegates) > MaxDelegates {
			t.Fatalf("unusable: %+v", c)
		}
		if c.Err() == nil && len(c.Chain.Delegates) == 0 || !SameChain(&c.Chain, &c.Chain) {
			t.Fatalf("accepted: %+v", c)
		}
		for _, d := range c.Chain.Delegates {
			config := Input(c.Network, &c.Chain, d)
			if input := encode(config); !json.Valid(input) || config["ledger"] != nil || strings.Contains(d.Type, "/") || d.Timeout <= 0 {
				t.Fatalf("%+v would get %s", d, input)
			}
			if Redact(errors.New(string(data)), config) == nil {
				t.Fatal("an error was lost")
			}
		}
	})
}

func TestRedact(t *testing.T) {
	config := state.Object{
		"password": []byte(`"p\"ss<1>"`),
		"etcd":     []byte(`{"url": "https://etcd", "client_key" : "KEY-1", "key": "no", "list": ["token", "plain"]}`),
	}
	cause := errors.New(`p"ss<1> KEY-1 {"password":"p\"ss\u003c1\u003e"} no https://etcd plain`)
	got := Redact(cause, config)
	if want := `[redacted] [redacted] {"password":"[redacted]"} no https://etcd plain`; got.Error() != want || !errors.Is(got, cause) {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}
