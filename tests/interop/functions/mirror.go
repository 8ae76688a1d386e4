package main

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"log"
	"net/http"
)

// Mirror answers with what it sees of the request.
func Mirror(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	fmt.Fprintln(w, r.Method, r.URL, r.Host, r.Header, sha256.Sum256(body), err)
}

// WithContext and the two variables are the other kinds of entry point.
func WithContext(_ context.Context, w http.ResponseWriter, r *http.Request) {
	Mirror(w, r)
}

var (
	AsHandler     http.Handler     = http.HandlerFunc(Mirror)
	AsHandlerFunc http.HandlerFunc = Mirror
)

// Log prints to both streams, and sets a status and a header.
func Log(w http.ResponseWriter, _ *http.Request) {
	fmt.Println("mark_stdout")
	log.Println("mark_log")
	w.Header().Set("X-A", "1")
	w.WriteHeader(http.StatusCreated)
}
