package main

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
)

// The prctl option that lets a process and its children trace this one, where Yama would forbid it.
const prSetPtracer = 0x59616d61

// Starts Delve on this process if Tapline asks for that. It comes after the plugin has been opened, so that Delve knows
// the function's files from the start.
func attachDebugger() error {
	program := os.Getenv("TAPLINE_HOST_DELVE")
	if program == "" {
		return nil
	}
	// This fails on a kernel without Yama, which does not need it.
	_, _, _ = syscall.RawSyscall(syscall.SYS_PRCTL, prSetPtracer, uintptr(os.Getpid()), 0)
	output, writer, err := os.Pipe()
	if err != nil {
		return err
	}
	delve := exec.Command(program, "attach", strconv.Itoa(os.Getpid()), "--headless", "--continue",
		"--accept-multiclient", "--listen", os.Getenv("TAPLINE_HOST_DEBUG_ADDRESS"))
	delve.Stdout = writer
	delve.Stderr = writer
	err = delve.Start()
	writer.Close()
	if err != nil {
		return fmt.Errorf("cannot start Delve: %w", err)
	}
	lines := bufio.NewReader(output)
	var said strings.Builder
	for {
		line, err := lines.ReadString('\n')
		said.WriteString(line)
		if err != nil {
			return fmt.Errorf("no debugger: Delve ended with %q", said.String())
		}
		if strings.Contains(line, "listening at") {
			go io.Copy(os.Stderr, lines)
			return nil
		}
	}
}
