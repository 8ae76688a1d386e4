// Functions for Fission's Go runtime, which loads this file as a plugin.
package main

import (
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"os"
	"sync/atomic"
	"time"
)

// Echo does what flask_echo.py does.
func Echo(w http.ResponseWriter, r *http.Request) {
	if r.URL.Path == "/stream" {
		fmt.Fprintln(w, "first")
		w.(http.Flusher).Flush()
		for _, err := os.Stat("/userfunc/gate"); err != nil; _, err = os.Stat("/userfunc/gate") {
			time.Sleep(10 * time.Millisecond)
		}
		fmt.Fprintln(w, "last")
		return
	}
	digest := sha256.New()
	if _, err := io.Copy(digest, r.Body); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	fmt.Fprintf(w, "%s %x", r.Method, digest.Sum(nil))
}

// Hello does as little as a function can, for benchmarks.
func Hello(w http.ResponseWriter, _ *http.Request) {
	fmt.Fprint(w, "hello")
}

var running atomic.Int64

// Overlap takes 50 ms, and answers with how many requests the pod was running when it began, itself included.
func Overlap(w http.ResponseWriter, _ *http.Request) {
	count := running.Add(1)
	time.Sleep(50 * time.Millisecond)
	running.Add(-1)
	fmt.Fprint(w, count)
}

// A plugin's main is never called.
func main() {}
