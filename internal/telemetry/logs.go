package telemetry

import (
	"context"
	"flag"
	"fmt"
	"io"
	"log/slog"
	"os"
	"strconv"
	"time"

	"k8s.io/klog/v2"
)

// LogSettings are klog's flags, as far as they mean anything to davit.
type LogSettings struct {
	Verbosity int
	// Format is "text" or "json".
	Format string
	// File is written unless ToStderr is set.
	File                   string
	ToStderr, AlsoToStderr bool
	StderrThreshold        slog.Level
}

// DefaultLogSettings are Cluster Autoscaler's.
func DefaultLogSettings() LogSettings { return LogSettings{Format: "text", ToStderr: true} }

// levelDetail is for what is worth reading at the --v=4 that Cluster Autoscaler's chart passes.
const levelDetail = slog.LevelInfo - 2

// libraryVerbosity is where client-go starts to log requests. Below it, its chatter stays out.
const libraryVerbosity = 6

// Logs are the process's log.
type Logs struct {
	Logger *slog.Logger

	settings LogSettings
	stderr   io.Writer
	file     *os.File
}

// OpenLogs opens the controller's log.
func OpenLogs(settings LogSettings, stderr io.Writer) (*Logs, error) {
	l := &Logs{settings: settings, stderr: stderr}
	if !settings.ToStderr && settings.File != "" {
		var err error
		l.file, err = os.OpenFile(settings.File, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
		if err != nil {
			return nil, fmt.Errorf("--log-file: %w", err)
		}
	}
	level := slog.LevelInfo
	if settings.Verbosity == 4 {
		level = levelDetail
	} else if settings.Verbosity > 4 {
		level = slog.LevelDebug
	}
	l.Logger = l.logger(level)
	return l, nil
}

// CommandLogs is the log of a command that prints a result: warnings only, below --v=5.
func CommandLogs(verbosity int, stderr io.Writer) *Logs {
	l := &Logs{settings: DefaultLogSettings(), stderr: stderr}
	l.settings.Verbosity = verbosity
	if verbosity < 5 {
		l.settings.StderrThreshold = slog.LevelWarn
	}
	l.Logger = l.logger(slog.LevelDebug)
	return l
}

func (l *Logs) logger(level slog.Level) *slog.Logger {
	onStderr := level
	if l.settings.StderrThreshold > slog.LevelInfo && (l.file == nil || !l.settings.AlsoToStderr) {
		onStderr = l.settings.StderrThreshold
	}
	if l.file == nil {
		return slog.New(l.handler(l.stderr, onStderr))
	}
	return slog.New(slog.NewMultiHandler(l.handler(l.file, level), l.handler(l.stderr, onStderr)))
}

func (l *Logs) handler(w io.Writer, level slog.Level) slog.Handler {
	options := &slog.HandlerOptions{Level: level, ReplaceAttr: plainAttr}
	if l.settings.Format == "json" {
		return slog.NewJSONHandler(w, options)
	}
	return slog.NewTextHandler(w, options)
}

// plainAttr spares readers levels such as "DEBUG+2", and durations in nanoseconds.
func plainAttr(_ []string, a slog.Attr) slog.Attr {
	switch {
	case a.Value.Kind() == slog.KindDuration:
		a.Value = slog.StringValue(a.Value.Duration().Round(100 * time.Microsecond).String())
	case a.Key == slog.LevelKey:
		if level, ok := a.Value.Any().(slog.Level); ok {
			a.Value = slog.StringValue(min(level, slog.LevelError).String())
			if level < slog.LevelInfo {
				a.Value = slog.StringValue(slog.LevelDebug.String())
			}
		}
	}
	return a
}

// Install sends the lines of client-go and of any other library here too.
func (l *Logs) Install() {
	verbosity := l.settings.Verbosity
	if verbosity < libraryVerbosity {
		verbosity = 0
	}
	options := flag.NewFlagSet("klog", flag.ContinueOnError)
	klog.InitFlags(options)
	_ = options.Set("v", strconv.Itoa(verbosity)) // a number in range cannot fail
	klog.SetSlogLogger(l.logger(slog.Level(-verbosity)))
	slog.SetDefault(l.Logger)
}

// Fatal logs why the process is about to exit. No threshold hides it.
func (l *Logs) Fatal(err error) {
	l.Logger.Log(context.Background(), slog.LevelError+4, "exiting", "err", err)
}

// Close closes the log file, if there is one.
func (l *Logs) Close() error {
	if l.file == nil {
		return nil
	}
	return l.file.Close()
}
