package upstream

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"strings"

	"tiercache/internal/resp"
)

// What check and the log advise.

// remedyForConnecting knows the faults that any server can have on connecting. For the rest it gives otherwise.
func remedyForConnecting(err error, at realm, otherwise string) string {
	if wrong, ok := errors.AsType[x509.HostnameError](err); ok {
		name := "a name that the certificate covers"
		if names := wrong.Certificate.DNSNames; len(names) > 0 {
			name += " (" + strings.Join(names[:min(len(names), 3)], ", ") + ")"
		}
		return "Set upstream.tls.server_name to " + name + "."
	}
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return "Name the certificate's authority in upstream.tls.ca. If the host gives none, as for a self-signed one, " +
			"upstream.tls.insecure_skip_verify takes any certificate."
	}
	switch _, plain := errors.AsType[tls.RecordHeaderError](err); {
	case plain:
		return "It does not speak TLS on this port: use its TLS port, or redis:// without upstream.tls."
	case errors.Is(err, errNoHello):
		return "The node needs HELLO and RESP3. Upgrade to Redis 7 or later, or to Valkey; do not rename HELLO; and go round any proxy that lacks it."
	case isLoginRefused(err) && at == atSentinel:
		return "Give upstream.sentinel the username and password of an enabled user of the Sentinels."
	case isLoginRefused(err):
		return "Give upstream the username and password of an enabled user. A token must not have expired, and in a URL a password with no user follows a colon."
	}
	return otherwise
}

// remedyForUnknown is for a command that the server lacks, or has renamed or turned off.
func remedyForUnknown(command string) string {
	restore := "Give " + command + " its own name back, or have the host turn it on"
	switch command {
	case "EVAL", "EVAL_RO":
		return restore + ". Hashes are read by a script, and loaders and computed keys are filled by one, so a server without scripts cannot be used."
	case "COMMAND":
		return restore + ". Without it the node cannot tell a command's keys, and forwards only the commonest commands."
	case "SUBSCRIBE", "SSUBSCRIBE", "PUBLISH", "SPUBLISH":
		return restore + ". Without it Redis queues reports without limit for a frozen node, and nodes outside a cluster miss deletes."
	}
	return restore + ": the node sends it itself, and knows it by no other name."
}

// remedyFor is otherwise, unless the reply says that there is no such command.
func remedyFor(reply resp.Value, command, otherwise string) string {
	if isUnknown(reply) {
		return remedyForUnknown(command)
	}
	return otherwise
}
