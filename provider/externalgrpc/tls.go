package externalgrpc

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"strings"
	"sync"

	"google.golang.org/grpc/credentials"
)

// TLSFiles are the paths of the PEM files for one end of mutual TLS.
type TLSFiles struct {
	Cert, Key string
	// CACert holds the only roots that the peer's certificate may come from.
	CACert string
}

// Credentials returns mutual TLS for a client or a server. The files are read for each new
// connection, so they can be rotated with no restart. While they are unreadable, as between the
// writes of a certificate and its key, the last good ones serve.
func (f TLSFiles) Credentials(log *slog.Logger) (credentials.TransportCredentials, error) {
	if err := f.validate(); err != nil {
		return nil, err
	}
	first, err := f.load()
	if err != nil {
		return nil, err
	}
	return &reloading{TransportCredentials: first, files: f, log: log, latest: first}, nil
}

func (f TLSFiles) validate() error {
	if f.Cert == "" || f.Key == "" || f.CACert == "" {
		return errors.New("mutual TLS needs all of cert, key and cacert")
	}
	return nil
}

func (f TLSFiles) load() (credentials.TransportCredentials, error) {
	pair, err := tls.LoadX509KeyPair(f.Cert, f.Key)
	if err != nil {
		return nil, fmt.Errorf("cert %s with key %s: %w", f.Cert, f.Key, err)
	}
	pem, err := os.ReadFile(f.CACert)
	if err != nil {
		return nil, fmt.Errorf("cacert: %w", err)
	}
	roots := x509.NewCertPool()
	if !roots.AppendCertsFromPEM(pem) {
		return nil, fmt.Errorf("cacert: %s holds no PEM certificate", f.CACert)
	}
	return credentials.NewTLS(&tls.Config{
		MinVersion:   tls.VersionTLS12,
		Certificates: []tls.Certificate{pair},
		RootCAs:      roots,
		ClientCAs:    roots,
		ClientAuth:   tls.RequireAndVerifyClientCert,
	}), nil
}

type reloading struct {
	credentials.TransportCredentials
	files TLSFiles
	log   *slog.Logger

	mu     sync.Mutex
	latest credentials.TransportCredentials
}

func (r *reloading) current() credentials.TransportCredentials {
	r.mu.Lock()
	defer r.mu.Unlock()
	if loaded, err := r.files.load(); err != nil {
		r.log.Warn("cannot reload the TLS files; using the last good ones", "error", err)
	} else {
		r.latest = loaded
	}
	return r.latest
}

func (r *reloading) ClientHandshake(ctx context.Context, authority string, conn net.Conn) (net.Conn, credentials.AuthInfo, error) {
	// An IPv6 zone is no part of the name in a certificate.
	if host, port, err := net.SplitHostPort(authority); err == nil {
		host, _, _ = strings.Cut(host, "%")
		authority = net.JoinHostPort(host, port)
	}
	return r.current().ClientHandshake(ctx, authority, conn)
}

func (r *reloading) ServerHandshake(conn net.Conn) (net.Conn, credentials.AuthInfo, error) {
	return r.current().ServerHandshake(conn)
}

func (r *reloading) Clone() credentials.TransportCredentials { return r }
