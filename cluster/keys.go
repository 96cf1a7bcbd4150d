package cluster

import (
	"bytes"
	"crypto/ed25519"
	"crypto/hkdf"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/hashicorp/memberlist"

	"tiercache/conf"
)

var errWrongSecret = errors.New("the peer has a different cluster.secret or cluster.name")

// keys holds what is derived from the secrets: AES keys for gossip, and an
// Ed25519 key pair for TLS. Every node with the same secret derives the same
// pair, so a handshake signed with it proves knowledge of the secret. The cluster's
// name goes into them, so nodes of two names can read nothing of each other's.
type keys struct {
	name   string
	gossip memberlist.Keyring

	mu       sync.Mutex
	own      tls.Certificate
	accepted []ed25519.PublicKey
}

func newKeys(name string, secrets conf.Secrets) (*keys, error) {
	k := &keys{name: name}
	return k, k.set(secrets)
}

func (k *keys) set(secrets conf.Secrets) error {
	if len(secrets) == 0 || slices.Contains(secrets, "") {
		return errors.New("cluster.secret: must not be empty")
	}
	var own tls.Certificate
	var accepted []ed25519.PublicKey
	var gossip [][]byte
	for i, secret := range secrets {
		derived, err := hkdf.Key(sha256.New, []byte(secret), []byte(k.name), "tiercache cluster keys", 32+ed25519.SeedSize)
		if err != nil {
			return fmt.Errorf("cluster.secret: %w", err)
		}
		private := ed25519.NewKeyFromSeed(derived[32:])
		public := private.Public().(ed25519.PublicKey)
		gossip, accepted = append(gossip, derived[:32]), append(accepted, public)
		if i == 0 {
			der, err := x509.CreateCertificate(rand.Reader, &x509.Certificate{}, &x509.Certificate{}, public, private)
			if err != nil {
				return fmt.Errorf("cluster.secret: %w", err)
			}
			own = tls.Certificate{Certificate: [][]byte{der}, PrivateKey: private}
		}
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	k.own, k.accepted = own, accepted
	return k.setGossip(gossip)
}

// setGossip only ever removes the ring's last key: removing another shifts a
// slice that memberlist may be reading.
func (k *keys) setGossip(wanted [][]byte) error {
	var err error
	for _, key := range wanted {
		err = errors.Join(err, k.gossip.AddKey(key))
	}
	for _, key := range slices.Backward(wanted) {
		err = errors.Join(err, k.gossip.UseKey(key)) // moves it to the front
	}
	for _, key := range slices.Backward(k.gossip.GetKeys()) {
		if !slices.ContainsFunc(wanted, func(w []byte) bool { return bytes.Equal(w, key) }) {
			err = errors.Join(err, k.gossip.RemoveKey(key))
		}
	}
	return err
}

func (k *keys) accepts(key ed25519.PublicKey) bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	return slices.ContainsFunc(k.accepted, func(a ed25519.PublicKey) bool { return a.Equal(key) })
}

// tlsConfig serves either end of one connection.
func (k *keys) tlsConfig() *tls.Config {
	k.mu.Lock()
	defer k.mu.Unlock()
	return &tls.Config{
		MinVersion:             tls.VersionTLS13,
		Certificates:           []tls.Certificate{k.own},
		ClientAuth:             tls.RequireAnyClientCert,
		SessionTicketsDisabled: true,
		InsecureSkipVerify:     true, //nolint:gosec // There is no authority or host name; VerifyConnection pins the key.
		VerifyConnection: func(state tls.ConnectionState) error {
			if !k.accepts(peerKey(state)) {
				return errWrongSecret
			}
			return nil
		},
	}
}

func peerKey(state tls.ConnectionState) ed25519.PublicKey {
	if len(state.PeerCertificates) == 0 {
		return nil
	}
	key, _ := state.PeerCertificates[0].PublicKey.(ed25519.PublicKey)
	return key
}
