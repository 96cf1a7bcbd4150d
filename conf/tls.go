package conf

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
	"strings"
)

// Config reads the files as they are now. It is nil for a nil t.
func (t *ServerTLS) Config() (*tls.Config, error) {
	if t == nil {
		return nil, nil
	}
	return presenting(t.Cert, t.Key)
}

// Config reads the files as they are now. It is nil for a nil t. An empty
// ServerName is left for the dialer to fill in.
func (t *ClientTLS) Config() (*tls.Config, error) {
	if t == nil {
		return nil, nil
	}
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if t.Cert != "" || t.Key != "" {
		var err error
		if config, err = presenting(t.Cert, t.Key); err != nil {
			return nil, err
		}
	}
	config.ServerName, config.InsecureSkipVerify = t.ServerName, t.InsecureSkipVerify
	if t.CA != "" {
		roots, err := os.ReadFile(t.CA)
		if err != nil {
			return nil, fmt.Errorf("ca: %w", err)
		}
		config.RootCAs = x509.NewCertPool()
		if !config.RootCAs.AppendCertsFromPEM(roots) {
			return nil, fmt.Errorf("ca: %s holds no PEM certificate", t.CA)
		}
	}
	return config, nil
}

// completeClientTLS takes a nil t too.
func (c *Config) completeClientTLS(f *faults, path string, t *ClientTLS) {
	if t == nil {
		return
	}
	f.require(!t.InsecureSkipVerify || t.CA == "", path, "has a ca, though insecure_skip_verify or an option of the URL has no certificate checked")
	t.CA, t.Cert, t.Key = c.resolve(t.CA), c.resolve(t.Cert), c.resolve(t.Key)
	if _, err := t.Config(); err != nil {
		f.add(path, "%w", err)
	}
}

func presenting(cert, key string) (*tls.Config, error) {
	if cert == "" || key == "" {
		return nil, errors.New("needs both cert and key")
	}
	if strings.Contains(cert+key, "-----BEGIN") { // the error from opening it would print the key
		return nil, errors.New("cert and key are the paths of PEM files, not their content")
	}
	pair, err := tls.LoadX509KeyPair(cert, key)
	if err != nil {
		return nil, err
	}
	return &tls.Config{MinVersion: tls.VersionTLS12, Certificates: []tls.Certificate{pair}}, nil
}
