// The built-in host for Go. Like Fission's runtime, it opens a plugin and passes every request to one of its symbols.
//
// It imports only the standard library, since a plugin fails to open if it has another version of a shared package.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"plugin"
	"runtime/debug"
	"sync/atomic"
)

var (
	function    atomic.Pointer[http.Handler]
	showsErrors = os.Getenv("TAPLINE_HOST_SHOW_ERRORS") != ""
)

type loadRequest struct {
	FilePath     string `json:"filepath"`
	FunctionName string `json:"functionName"`
}

func main() {
	address := net.JoinHostPort(variable("TAPLINE_HOST_ADDRESS", "127.0.0.1"), variable("PORT", "8888"))
	log.Fatal(http.ListenAndServe(address, http.HandlerFunc(serve)))
}

func variable(name, fallback string) string {
	if value := os.Getenv(name); value != "" {
		return value
	}
	return fallback
}

func serve(w http.ResponseWriter, r *http.Request) {
	handler := function.Load()
	switch {
	case r.URL.Path == "/healthz":
	case r.URL.Path == "/specialize" || r.URL.Path == "/v2/specialize":
		if handler != nil {
			http.Error(w, "Not a generic container", http.StatusBadRequest)
		} else if err := specialize(r); err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
		}
	case handler == nil:
		http.Error(w, "Generic container: no requests supported", http.StatusInternalServerError)
	default:
		if showsErrors {
			defer showPanic(w)
		}
		(*handler).ServeHTTP(w, r)
	}
}

// Without this, net/http logs a panic and closes the connection.
func showPanic(w http.ResponseWriter) {
	cause := recover()
	if cause == http.ErrAbortHandler {
		panic(cause)
	}
	if cause != nil {
		report := fmt.Sprintf("panic: %v\n\n%s", cause, debug.Stack())
		fmt.Fprint(os.Stderr, report)
		http.Error(w, report, http.StatusInternalServerError)
	}
}

func specialize(r *http.Request) error {
	request := loadRequest{filepath.Join(variable("USERFUNCVOL", "/userfunc"), "user"), "Handler"}
	if r.URL.Path == "/v2/specialize" {
		if err := json.NewDecoder(r.Body).Decode(&request); err != nil {
			return fmt.Errorf("the load request is invalid: %w", err)
		}
	}
	handler, err := load(request)
	if err != nil {
		return err
	}
	if err := attachDebugger(); err != nil {
		return err
	}
	function.Store(&handler)
	return nil
}

func load(request loadRequest) (http.Handler, error) {
	if request.FunctionName == "" {
		return nil, errors.New("spec.package.functionName is empty: name an exported function, such as Handler")
	}
	path := request.FilePath
	if entries, err := os.ReadDir(path); err == nil && len(entries) > 0 {
		path = filepath.Join(path, entries[0].Name())
	}
	opened, err := plugin.Open(path)
	if err != nil {
		return nil, fmt.Errorf("%w\nA deployment must be a plugin built by this machine's Go. "+
			"To have Go files built, make them the Package's source", err)
	}
	symbol, err := opened.Lookup(request.FunctionName)
	if err != nil {
		return nil, fmt.Errorf("package main exports no %q", request.FunctionName)
	}
	switch handler := symbol.(type) {
	case *http.Handler:
		return *handler, nil
	case *http.HandlerFunc:
		return *handler, nil
	case func(http.ResponseWriter, *http.Request):
		return http.HandlerFunc(handler), nil
	case func(context.Context, http.ResponseWriter, *http.Request):
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { handler(r.Context(), w, r) }), nil
	}
	return nil, fmt.Errorf("%s is a %T, not a func(http.ResponseWriter, *http.Request)", request.FunctionName, symbol)
}
