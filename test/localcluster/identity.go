package localcluster

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"strings"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"

	"github.com/sluice/sluice/test/toolchain"
)

const (
	certFile       = "apiserver.crt"
	keyFile        = "apiserver.key"
	signingKeyFile = "service-accounts.key"
	tokenFile      = "tokens.csv"

	credentialKey = "authentication.kubernetes.io/credential-id"
	tokenSeconds  = 7 * 24 * 60 * 60
)

// Identity is one credential for the cluster.
type Identity struct {
	// User is the name that RBAC and the audit log know.
	User string
	// Kubeconfig is a file that holds the credential.
	Kubeconfig string
	// Config is the same for client-go, with client-go's default rate limit.
	Config *rest.Config

	// credential tells apart the tokens of one ServiceAccount.
	credential string
}

// ServiceAccount returns a new token for the ServiceAccount, which it creates
// if need be. The caller grants the rights.
func (c *Cluster) ServiceAccount(ctx context.Context, namespace, name string) (Identity, error) {
	accounts := c.Client.CoreV1().ServiceAccounts(namespace)
	_, err := accounts.Create(ctx, &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{})
	if err != nil && !apierrors.IsAlreadyExists(err) {
		return Identity{}, err
	}
	token, err := accounts.CreateToken(ctx, name, &authenticationv1.TokenRequest{
		Spec: authenticationv1.TokenRequestSpec{ExpirationSeconds: new(int64(tokenSeconds))},
	}, metav1.CreateOptions{})
	if err != nil {
		return Identity{}, err
	}
	id, err := c.writeKubeconfig(name+"-"+rand.Text(), token.Status.Token)
	if err != nil {
		return Identity{}, err
	}
	client, err := kubernetes.NewForConfig(id.Config)
	if err != nil {
		return Identity{}, err
	}
	self, err := client.AuthenticationV1().SelfSubjectReviews().Create(ctx, &authenticationv1.SelfSubjectReview{}, metav1.CreateOptions{})
	if err != nil {
		return Identity{}, err
	}
	id.User, id.credential = self.Status.UserInfo.Username, strings.Join(self.Status.UserInfo.Extra[credentialKey], "")
	return id, nil
}

// writeCredentials gives every part a user of its own, so that the audit policy
// can leave it out.
func (c *Cluster) writeCredentials(parts []toolchain.Tool) error {
	certPEM, keyPEM, err := cert.GenerateSelfSignedCertKey("127.0.0.1", c.inClusterIPs(), nil)
	if err != nil {
		return err
	}
	signingKey, err := keyutil.MakeEllipticPrivateKeyPEM()
	if err != nil {
		return err
	}
	if err := errors.Join(c.write(certFile, certPEM), c.write(keyFile, keyPEM), c.write(signingKeyFile, signingKey)); err != nil {
		return err
	}

	var tokens []byte
	superuser := func(user string) (Identity, error) {
		token := rand.Text()
		tokens = fmt.Appendf(tokens, "%s,%s,%[2]s,system:masters\n", token, user)
		return c.writeKubeconfig(user, token)
	}
	for _, part := range parts {
		if _, err := superuser(string(part)); err != nil {
			return err
		}
	}
	if c.Admin, err = superuser("admin"); err != nil {
		return err
	}
	return c.write(tokenFile, tokens)
}

func (c *Cluster) writeKubeconfig(user, token string) (Identity, error) {
	ca, err := os.ReadFile(c.path(certFile))
	if err != nil {
		return Identity{}, err
	}
	const name = "local"
	config := clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{name: {Server: "https://" + c.apiAddr, CertificateAuthorityData: ca}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{name: {Token: token}},
		Contexts:       map[string]*clientcmdapi.Context{name: {Cluster: name, AuthInfo: name}},
		CurrentContext: name,
	}
	id := Identity{User: user, Kubeconfig: c.path(user + ".kubeconfig")}
	if id.Config, err = clientcmd.NewDefaultClientConfig(config, nil).ClientConfig(); err != nil {
		return Identity{}, err
	}
	if c.network != nil {
		id.Config.Dial = c.network.DialContext
	}
	return id, clientcmd.WriteToFile(config, id.Kubeconfig)
}

func (c *Cluster) write(name string, data []byte) error {
	return os.WriteFile(c.path(name), data, 0o600)
}
