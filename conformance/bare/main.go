// Command bare is the least that a wrapper like the ledger can do: one process,
// one lock, one durable write and one pin. It has no error handling, rollback or
// recovery, and exists to show the benchmark's floor. Under another name it is the
// least shim, which does all that for the one plugin of that name.
package main

import (
	"bytes"
	"encoding/json"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
)

const dataDir, runDir = "/var/lib/cni/bare", "/run/bare"

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func main() {
	var entry struct {
		CNIVersion, Name, RuntimeConfig, PrevResult json.RawMessage
		Delegates                                   []map[string]json.RawMessage
	}
	input := must(io.ReadAll(os.Stdin))
	check(json.Unmarshal(input, &entry))
	id := os.Getenv("CNI_CONTAINERID")
	if name := filepath.Base(os.Args[0]); name != "bare" {
		id, entry.Delegates = id+name, make([]map[string]json.RawMessage, 1)
		check(json.Unmarshal(input, &entry.Delegates[0]))
		check(os.Setenv("CNI_PATH", filepath.Dir(filepath.Dir(os.Args[0]))))
	}
	record, pin := filepath.Join(dataDir, id), filepath.Join(runDir, id)
	check(os.MkdirAll(dataDir, 0o700))
	check(os.MkdirAll(runDir, 0o700))
	check(syscall.Flock(must(syscall.Open(pin+".lock", syscall.O_CREAT|syscall.O_CLOEXEC, 0o600)), syscall.LOCK_EX))

	result := entry.PrevResult
	call := func(config map[string]json.RawMessage) []byte {
		config["cniVersion"], config["name"] = entry.CNIVersion, entry.Name
		config["runtimeConfig"], config["prevResult"] = entry.RuntimeConfig, result
		cmd := exec.Command(filepath.Join(os.Getenv("CNI_PATH"), string(bytes.Trim(config["type"], `"`))))
		cmd.Stdin = bytes.NewReader(must(json.Marshal(config)))
		return must(cmd.Output())
	}
	if os.Getenv("CNI_COMMAND") == "ADD" {
		file := must(os.Create(record))
		check(json.NewEncoder(file).Encode(entry))
		check(file.Sync())
		check(must(os.Open(dataDir)).Sync())
		check(os.WriteFile(pin, nil, 0o600))
		check(syscall.Mount(os.Getenv("CNI_NETNS"), pin, "", syscall.MS_BIND, ""))
		for _, config := range entry.Delegates {
			result = call(config)
		}
		must(os.Stdout.Write(result))
	} else if _, err := os.Stat(record); err == nil {
		for _, config := range slices.Backward(entry.Delegates) {
			call(config)
		}
		check(syscall.Unmount(pin, syscall.MNT_DETACH))
		check(os.Remove(pin))
		check(os.Remove(record))
	}
}
