package conformance

import (
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"net/http"
	"strings"

	certutil "k8s.io/client-go/util/cert"

	"cni-ledger/conformance/node"
)

const (
	apiURL = "https://127.0.0.1:6443"
	apiDir = node.Scratch + "/api"
)

// An apiServer is etcd and kube-apiserver on the node's loopback, with no controllers.
type apiServer struct {
	n      *Node
	token  string
	client *http.Client
}

func startAPIServer(n *Node) *apiServer {
	chain, key, err := certutil.GenerateSelfSignedCertKey("127.0.0.1", nil, nil)
	n.NoError(err)
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(chain)
	transport := &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}}
	api := &apiServer{n, rand.Text(), &http.Client{Transport: transport, Timeout: node.Patience}}
	n.Write(apiDir+"/cert", string(chain))
	n.Write(apiDir+"/key", string(key))
	n.Write(apiDir+"/tokens", api.token+",admin,admin,system:masters\n")

	startDaemon(n, n.Tool("K8S_DIR")+"/etcd", "--data-dir=/var/lib/etcd",
		"--listen-client-urls=http://127.0.0.1:2379", "--advertise-client-urls=http://127.0.0.1:2379",
		"--listen-peer-urls=http://127.0.0.1:2380")
	startDaemon(n, n.Tool("K8S_DIR")+"/kube-apiserver", "--etcd-servers=http://127.0.0.1:2379",
		"--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none",
		"--service-cluster-ip-range=10.96.0.0/24", "--disable-admission-plugins=ServiceAccount",
		"--tls-cert-file="+apiDir+"/cert", "--tls-private-key-file="+apiDir+"/key", "--token-auth-file="+apiDir+"/tokens",
		"--service-account-issuer=test", "--service-account-key-file="+apiDir+"/key",
		"--service-account-signing-key-file="+apiDir+"/key",
		// Without these it starts sooner.
		"--watch-cache=false", "--enable-priority-and-fairness=false")
	api.await("/readyz")
	return api
}

// kubeconfig returns the config of a client that has this token.
func (a *apiServer) kubeconfig(token string) string {
	return fmt.Sprintf(`---
{kind: Config, apiVersion: v1, current-context: test, contexts: [{name: test, context: {cluster: test, user: test}}],
  clusters: [{name: test, cluster: {server: %q, certificate-authority: %s/cert}}],
  users: [{name: test, user: {token: %s}}]}`, apiURL, apiDir, token)
}

// request returns the status and body of the answer, or 0 and the reason why there is none.
func (a *apiServer) request(method, path, object string) (int, string) {
	request, err := http.NewRequest(method, apiURL+path, strings.NewReader(object))
	a.n.NoError(err)
	request.Header.Set("Authorization", "Bearer "+a.token)
	request.Header.Set("Content-Type", "application/yaml")
	response, err := a.client.Do(request)
	if err != nil {
		return 0, err.Error()
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	a.n.NoError(err)
	return response.StatusCode, string(body)
}

func (a *apiServer) await(path string) {
	a.n.Await("the API server serves "+path, func() bool {
		status, _ := a.request(http.MethodGet, path, "")
		return status == http.StatusOK
	})
}

func (a *apiServer) get(path string) string {
	status, body := a.request(http.MethodGet, path, "")
	a.n.Equal(http.StatusOK, status, body)
	return body
}

// ensure creates an object unless it exists.
func (a *apiServer) ensure(path, object string) {
	status, body := a.request(http.MethodPost, path, object)
	a.n.Contains([]int{http.StatusCreated, http.StatusConflict}, status, body)
}
