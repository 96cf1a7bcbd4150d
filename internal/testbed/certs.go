package testbed

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"path/filepath"
	"time"
)

// Certs names the PEM files of a new authority, and of a certificate from it
// for 127.0.0.1 and localhost that serves both servers and clients.
type Certs struct {
	CA, Cert, Key string
	client        *tls.Config
}

// NewCerts generates an authority and a certificate.
func NewCerts(t TB) *Certs {
	t.Helper()
	return newCerts(t, []net.IP{net.IPv4(127, 0, 0, 1)})
}

// NewCertsByName is NewCerts for a certificate that covers localhost, and no address.
func NewCertsByName(t TB) *Certs {
	t.Helper()
	certs := newCerts(t, nil)
	certs.client.ServerName = "localhost"
	return certs
}

func newCerts(t TB, addresses []net.IP) *Certs {
	t.Helper()
	ca, caKey := issue(t, &x509.Certificate{
		Subject: pkix.Name{CommonName: "testbed authority"},
		IsCA:    true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
	}, nil, nil)
	leaf, key := issue(t, &x509.Certificate{
		Subject:  pkix.Name{CommonName: "localhost"},
		DNSNames: []string{"localhost"}, IPAddresses: addresses,
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
	}, ca, caKey)
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	check(t, err)

	dir := t.TempDir()
	save := func(name, kind string, der []byte) string {
		path := filepath.Join(dir, name)
		writeFile(t, path, string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der})))
		return path
	}
	roots := x509.NewCertPool()
	roots.AddCert(ca)
	return &Certs{
		CA:     save("ca.pem", "CERTIFICATE", ca.Raw),
		Cert:   save("cert.pem", "CERTIFICATE", leaf.Raw),
		Key:    save("key.pem", "PRIVATE KEY", keyDER),
		client: &tls.Config{RootCAs: roots, Certificates: []tls.Certificate{{Certificate: [][]byte{leaf.Raw}, PrivateKey: key}}},
	}
}

// ClientConfig trusts the authority and presents the certificate. It is nil for nil Certs.
func (c *Certs) ClientConfig() *tls.Config {
	if c == nil {
		return nil
	}
	return c.client.Clone()
}

// issue signs template with parent, or with itself if parent is nil.
func issue(t TB, template, parent *x509.Certificate, parentKey *ecdsa.PrivateKey) (*x509.Certificate, *ecdsa.PrivateKey) {
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	check(t, err)
	if parent == nil {
		parent, parentKey = template, key
	}
	template.NotBefore, template.NotAfter = time.Now().Add(-time.Hour), time.Now().Add(24*time.Hour)
	der, err := x509.CreateCertificate(rand.Reader, template, parent, &key.PublicKey, parentKey)
	check(t, err)
	cert, err := x509.ParseCertificate(der)
	check(t, err)
	return cert, key
}
