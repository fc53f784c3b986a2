package delegate

import (
	"strings"
	"testing"
)

var conversions = []struct{ output, from, to, want string }{
	{`{}`, "1.1.0", "1.1.0", `{"cniVersion":"1.1.0"}`},
	{` {"cniVersion":"", "dns":{}, "unknown":1} `, "1.0.0", "1.1.0", `{"cniVersion":"1.1.0"}`},
	{`{"dns":{"domain":"d"}}`, "1.0.0", "1.0.0", `{"cniVersion":"1.0.0","dns":{"domain":"d"}}`},
	{`{"ip4":{"ip":"10.0.0.2/24"}}`, "0.2.0", "1.1.0", `{"cniVersion":"1.1.0","ips":[{"address":"10.0.0.2/24"}]}`},
	{`{"cniVersion":"1.1.0","ips":[{"address":"10.0.0.2/24"}]}`, "0.4.0", "0.4.0", `{"cniVersion":"0.4.0","ips":[{"version":"4","address":"10.0.0.2/24"}],"dns":{}}`},
	{``, "1.1.0", "1.1.0", "error: no result"},
	{`null`, "1.1.0", "1.1.0", "error: not a JSON object"},
	{`{} {}`, "1.1.0", "1.1.0", "error: malformed"},
	{`{"code":7,"msg":"no"}`, "1.1.0", "1.1.0", "error: exit status 0"},
	{`{"cniVersion":"9.0.0"}`, "1.1.0", "1.1.0", "error: 9.0.0"},
	{`{"interfaces":[null]}`, "0.3.1", "1.1.0", "error: null"},
	{`{"ips":[{}]}`, "1.1.0", "1.1.0", "error: no address"},
	{`{"ip6":{}}`, "0.1.0", "1.1.0", "error: no address"},
	{`{"routes":[{}]}`, "1.1.0", "1.1.0", "error: no destination"},
	{`{"ip4":{"ip":"10.0.0.2/24","routes":[{}]}}`, "0.2.0", "0.2.0", "error: no destination"},
	{`{"interfaces":[{}],"ips":[{"address":"10.0.0.2/24","interface":1}]}`, "1.1.0", "1.1.0", "error: interface 1 of 1"},
}

func TestConvertResult(t *testing.T) {
	for _, c := range conversions {
		got, err := ConvertResult([]byte(c.output), c.from, c.to)
		if problem, fails := strings.CutPrefix(c.want, "error: "); fails && (err == nil || !strings.Contains(err.Error(), problem)) || !fails && string(got) != c.want {
			t.Errorf("%s: got %s, %v; want %s", c.output, got, err, c.want)
		}
	}
}

func FuzzConvertResult(f *testing.F) {
	for _, c := range conversions {
		f.Add([]byte(c.output), c.from, c.to)
	}
	f.Fuzz(func(t *testing.T, output []byte, from, to string) {
		converted, err := ConvertResult(output, from, to)
		if err != nil {
			return
		}
		if _, err := ConvertResult(converted, to, to); err != nil {
			t.Fatalf("passed on %s, which is %v", converted, err)
		}
	})
}
