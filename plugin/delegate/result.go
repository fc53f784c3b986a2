package delegate

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/containernetworking/cni/pkg/types"
	types040 "github.com/containernetworking/cni/pkg/types/040"
	types100 "github.com/containernetworking/cni/pkg/types/100"
	"github.com/containernetworking/cni/pkg/types/create"
)

// ConvertResult checks a result and returns it in version to, as libcni would
// pass it on. A result that names no version is taken to be in version from.
// Errors never quote the result, which may echo a config.
func ConvertResult(output []byte, from, to string) (json.RawMessage, error) {
	result, err := parseResult(output, from)
	if err != nil {
		return nil, err
	}
	if result.Version() != to {
		if result, err = result.GetAsVersion(to); err != nil {
			return nil, fmt.Errorf("result does not convert to version %s: %w", to, err)
		}
	}
	if current, ok := result.(*types100.Result); ok {
		// The same JSON as Result.MarshalJSON gives, without its detour through
		// a map, which takes many times a result's size in memory.
		type fields types100.Result
		withoutEmptyDNS := struct {
			*fields
			DNS *types.DNS `json:"dns,omitempty"`
		}{fields: (*fields)(current)}
		if !current.DNS.IsEmpty() {
			withoutEmptyDNS.DNS = &current.DNS
		}
		return json.Marshal(withoutEmptyDNS)
	}
	return json.Marshal(result)
}

// DecodeResult returns a result from ConvertResult in the current version.
func DecodeResult(stored json.RawMessage) (*types100.Result, error) {
	result, err := parseResult(stored, "")
	if err != nil {
		return nil, err
	}
	return types100.GetResult(result)
}

func parseResult(output []byte, version string) (types.Result, error) {
	output = bytes.TrimSpace(output)
	if len(output) == 0 {
		return nil, errors.New("no result")
	}
	var head struct {
		CNIVersion string `json:"cniVersion"`
		Code       int    `json:"code"`
		Msg        string `json:"msg"`
	}
	if output[0] != '{' {
		return nil, errors.New("malformed result: not a JSON object")
	}
	if err := json.Unmarshal(output, &head); err != nil {
		return nil, fmt.Errorf("malformed result: %w", err)
	}
	if head.Code != 0 && head.Msg != "" {
		return nil, fmt.Errorf("malformed result: an error with exit status 0: %s", head.Msg)
	}
	if head.CNIVersion == "" {
		// Of two equal keys the last counts, which also overrides an empty one.
		separator := ","
		if len(bytes.TrimSpace(output[1:len(output)-1])) == 0 {
			separator = ""
		}
		output = fmt.Appendf(nil, `%s%s"cniVersion":%q}`, output[:len(output)-1], separator, version)
	}
	result, err := create.Create(cmp.Or(head.CNIVersion, version), output)
	if err == nil {
		err = validate(result)
	}
	if err != nil {
		return nil, fmt.Errorf("malformed result: %w", err)
	}
	return result, nil
}

// validate rejects what would make a runtime, or a conversion, fail or panic
// after the ADD has succeeded.
func validate(result types.Result) error {
	null := false
	switch r := result.(type) {
	case *types040.Result:
		null = slices.Contains(r.Interfaces, nil) || slices.Contains(r.IPs, nil) || slices.Contains(r.Routes, nil)
	case *types100.Result:
		null = slices.Contains(r.Interfaces, nil) || slices.Contains(r.IPs, nil) || slices.Contains(r.Routes, nil)
	}
	if null {
		return errors.New("a list has a null entry")
	}
	current, err := types100.GetResult(result)
	if err != nil {
		return err
	}
	for _, ip := range current.IPs {
		if ip.Address.IP == nil {
			return errors.New("an IP has no address")
		}
		// Index 0 passes without any interfaces: IPAM-only plugins print that.
		if ip.Interface != nil && *ip.Interface >= max(1, len(current.Interfaces)) {
			return fmt.Errorf("an IP names interface %d of %d", *ip.Interface, len(current.Interfaces))
		}
	}
	if slices.ContainsFunc(current.Routes, func(route *types.Route) bool { return route.Dst.IP == nil }) {
		return errors.New("a route has no destination")
	}
	return nil
}
