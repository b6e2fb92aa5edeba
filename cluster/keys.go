package cluster

import (
	"crypto/ed25519"
	"crypto/hkdf"
	"crypto/pbkdf2"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"math/big"
	"time"
)

const (
	// certificateName stands in for a host name: a peer is known by its key, at any address.
	certificateName = "ndl"
	// Anyone who connects sees the public key and can test guesses at the token against it,
	// so each guess is made to cost this many hashes.
	stretchRounds = 100_000
)

// Keys are what a process derives from the token. The token itself is never sent.
type Keys struct {
	tls    *tls.Config // serves both ends
	gossip []byte
}

// FindKeys derives the keys from the token that FindToken finds.
func FindKeys() (*Keys, error) {
	token, err := FindToken()
	if err != nil {
		return nil, err
	}
	return token.Keys()
}

// Keys derives the one certificate that both ends present and trust, and the gossip key.
func (t Token) Keys() (*Keys, error) {
	secret, err := pbkdf2.Key(sha256.New, string(t), []byte("ndl cluster token"), stretchRounds, sha256.Size)
	if err != nil {
		return nil, err
	}
	seed, err := hkdf.Expand(sha256.New, secret, "tls", ed25519.SeedSize)
	if err != nil {
		return nil, err
	}
	gossip, err := hkdf.Expand(sha256.New, secret, "gossip", 32)
	if err != nil {
		return nil, err
	}
	private := ed25519.NewKeyFromSeed(seed)
	leaf, err := selfSign(private)
	if err != nil {
		return nil, err
	}
	trusted := x509.NewCertPool()
	trusted.AddCert(leaf)
	return &Keys{gossip: gossip, tls: &tls.Config{
		MinVersion:   tls.VersionTLS13,
		Certificates: []tls.Certificate{{Certificate: [][]byte{leaf.Raw}, PrivateKey: private, Leaf: leaf}},
		ServerName:   certificateName,
		RootCAs:      trusted,
		ClientCAs:    trusted,
		ClientAuth:   tls.RequireAndVerifyClientCert,
	}}, nil
}

// selfSign gives the same bytes for the same key, as Ed25519 signs without randomness.
// The certificate never expires, so that no clock can lock a machine out.
func selfSign(private ed25519.PrivateKey) (*x509.Certificate, error) {
	template := &x509.Certificate{
		SerialNumber:          big.NewInt(1),
		DNSNames:              []string{certificateName},
		NotBefore:             time.Unix(0, 0),
		NotAfter:              time.Date(9999, 12, 31, 23, 59, 59, 0, time.UTC),
		IsCA:                  true,
		BasicConstraintsValid: true,
		KeyUsage:              x509.KeyUsageDigitalSignature | x509.KeyUsageCertSign,
		ExtKeyUsage:           []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
	}
	template.Subject.CommonName = certificateName
	der, err := x509.CreateCertificate(rand.Reader, template, template, private.Public(), private)
	if err != nil {
		return nil, err
	}
	return x509.ParseCertificate(der)
}
