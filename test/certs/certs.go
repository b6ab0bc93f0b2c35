// Package certs makes throwaway certificate authorities and certificates for tests.
package certs

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"os"
	"path/filepath"
	"time"
)

// TB is the part of testing.TB that this package uses, so that benchmark programs can use it too.
type TB interface {
	Fatalf(format string, args ...any)
	Helper()
	TempDir() string
}

// A Pair is a certificate and its key, in PEM files.
type Pair struct {
	CertFile, KeyFile string

	certificate *x509.Certificate
	key         *ecdsa.PrivateKey
}

// NewCA returns a self-signed authority.
func NewCA(t TB) *Pair {
	t.Helper()
	return sign(t, &x509.Certificate{IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign}, nil)
}

// Issue returns a certificate from this authority, for a server or a client with the given names or addresses.
func (p *Pair) Issue(t TB, hosts ...string) *Pair {
	t.Helper()
	template := &x509.Certificate{
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
	}
	for _, host := range hosts {
		if ip := net.ParseIP(host); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else {
			template.DNSNames = append(template.DNSNames, host)
		}
	}
	return sign(t, template, p)
}

// Overwrite puts another pair's content into this pair's files, as a rotation does.
func (p *Pair) Overwrite(t TB, with *Pair) {
	t.Helper()
	p.certificate, p.key = with.certificate, with.key
	p.write(t)
}

// sign has the certificate sign itself if there is no authority.
func sign(t TB, template *x509.Certificate, authority *Pair) *Pair {
	t.Helper()
	template.Subject = pkix.Name{CommonName: rand.Text()}
	template.NotBefore, template.NotAfter = time.Now().Add(-time.Hour), time.Now().Add(24*time.Hour)
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	check(t, err)
	if authority == nil {
		authority = &Pair{certificate: template, key: key}
	}
	der, err := x509.CreateCertificate(rand.Reader, template, authority.certificate, key.Public(), authority.key)
	check(t, err)
	certificate, err := x509.ParseCertificate(der)
	check(t, err)
	dir := t.TempDir()
	p := &Pair{CertFile: filepath.Join(dir, "tls.crt"), KeyFile: filepath.Join(dir, "tls.key"), certificate: certificate, key: key}
	p.write(t)
	return p
}

func (p *Pair) write(t TB) {
	t.Helper()
	key, err := x509.MarshalPKCS8PrivateKey(p.key)
	check(t, err)
	check(t, os.WriteFile(p.CertFile, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: p.certificate.Raw}), 0o600))
	check(t, os.WriteFile(p.KeyFile, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}), 0o600))
}

func check(t TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}
