// Command spy stands in CNI_PATH under the name of each real plugin. It tells
// the test about a call, waits for its answer, and then becomes the real plugin
// or injects a fault.
package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"

	"cni-ledger/conformance/fault"
)

func main() {
	if err := run(); err != nil {
		message, _ := json.Marshal(err.Error())
		fmt.Printf(`{"code":101,"msg":%s}`, message)
		os.Exit(1)
	}
}

func run() error {
	stdin, err := io.ReadAll(os.Stdin)
	if err != nil {
		return err
	}
	answer, err := ask(stdin)
	if err != nil {
		return err
	}
	if answer.AfterReal && answer.Real != "" {
		plugin := exec.Command(answer.Real)
		plugin.Stdin = bytes.NewReader(stdin)
		_ = plugin.Run()
	}
	switch {
	case answer.Error != "":
		return fmt.Errorf("%s", answer.Error)
	case answer.Script != "":
		return become(stdin, answer.Real, "/bin/sh", "-c", answer.Script)
	case answer.Real != "":
		return become(stdin, answer.Real, answer.Real)
	}
	return echo(stdin)
}

func ask(stdin []byte) (answer fault.Fault, err error) {
	call := fault.Call{
		Plugin: filepath.Base(os.Args[0]), Verb: os.Getenv("CNI_COMMAND"), PID: os.Getpid(), Stdin: stdin,
		ContainerID: os.Getenv("CNI_CONTAINERID"), IfName: os.Getenv("CNI_IFNAME"), Netns: os.Getenv("CNI_NETNS"), Args: os.Getenv("CNI_ARGS"),
	}
	var system unix.Statfs_t
	var stat unix.Stat_t
	if unix.Statfs(call.Netns, &system) == nil && system.Type == unix.NSFS_MAGIC && unix.Stat(call.Netns, &stat) == nil {
		call.NetnsInode = stat.Ino
	}
	connection, err := net.Dial("unix", fault.Socket)
	if err != nil {
		return answer, err
	}
	defer connection.Close()
	if err := json.NewEncoder(connection).Encode(call); err != nil {
		return answer, err
	}
	err = json.NewDecoder(connection).Decode(&answer)
	return answer, err
}

func become(stdin []byte, plugin string, argv ...string) error {
	fd, err := unix.MemfdCreate("stdin", unix.MFD_CLOEXEC)
	if err != nil {
		return err
	}
	if _, err := unix.Pwrite(fd, stdin, 0); err != nil {
		return err
	}
	if err := unix.Dup3(fd, 0, 0); err != nil {
		return err
	}
	return syscall.Exec(argv[0], argv, append(os.Environ(), "REAL="+plugin))
}

func echo(stdin []byte) error {
	var config struct{ PrevResult json.RawMessage }
	if err := json.Unmarshal(stdin, &config); err != nil {
		return err
	}
	switch verb := os.Getenv("CNI_COMMAND"); {
	case verb == "VERSION":
		fmt.Print(`{"cniVersion":"1.1.0","supportedVersions":["0.3.1","0.4.0","1.0.0","1.1.0"]}`)
	case verb == "ADD" && config.PrevResult != nil:
		fmt.Printf("%s", config.PrevResult)
	case verb == "ADD":
		fmt.Print("{}")
	}
	return nil
}
