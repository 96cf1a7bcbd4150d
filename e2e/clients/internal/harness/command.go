//go:build clients

// Package harness runs the apps that e2e/clients/install prepares.
package harness

import (
	"path/filepath"
	"runtime"
)

// Path is the absolute path of a file under e2e/clients.
func Path(name string) string {
	_, source, _, _ := runtime.Caller(0)
	return filepath.Join(filepath.Dir(source), "..", "..", name)
}

// Installed is the path of something that install made.
func Installed(name string) string { return Path(".installed/" + name) }

// Python is a command that has the pinned packages.
func Python(args ...string) []string {
	return append([]string{Installed("python/bin/python")}, args...)
}

// Ruby is a command that has Debian's gems, which are for its own interpreter.
func Ruby(args ...string) []string { return append([]string{"/usr/bin/ruby"}, args...) }

// Java is a command that has a project's class path. Its flags only save CPU at the start.
func Java(project, class string) []string {
	return []string{"java", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-cp", Installed(project) + ":" + Installed(project+"/*"), class}
}

// Env tells an app or a worker where its server is.
func Env(addr string) []string {
	url := "redis://" + addr
	return []string{"REDIS_URL=" + url, "RQ_REDIS_URL=" + url, "PYTHONPATH=" + Path("apps"), "PYTHONDONTWRITEBYTECODE=1"}
}
