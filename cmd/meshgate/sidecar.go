package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/meshgate/meshgate/internal/certs"
	"github.com/meshgate/meshgate/proxy"
)

// sidecarConfig names the files that [certs.Leaf.WriteFiles] puts beside it.
const sidecarConfig = `listeners: [":8443"]
routes:
  - {host: "*", backends: "127.0.0.1:27199"}
tunnel: {address: ":8443", cert: tunnel.crt, key: tunnel.key, client_ca: tunnel-ca.crt}
`

func initSidecarCommand() *cobra.Command {
	return define(&cobra.Command{
		Use:   "init-sidecar",
		Short: "Write the certificate and config of a sidecar that holds resumable links",
		Long: `Issue a server certificate for the mesh's name from the mesh CA, and write it in a folder with
meshgate.yaml. It runs as an init container, so that the sidecar itself never has the CA's key.`,
		Example: `meshgate init-sidecar --host mesh.example.com --ca ca/tls.crt --ca-key ca/tls.key --folder /etc/meshgate`,
	}, func(set *pflag.FlagSet) action {
		hosts := set.StringSlice("host", nil, "put `NAME`, which sites dial, in the certificate; repeatable")
		ca := set.String("ca", "", "read the mesh CA's certificate from `FILE`")
		key := set.String("ca-key", "", "read its key from `FILE`")
		folder := set.String("folder", "", "write the files in `FOLDER`")
		return func(context.Context, []string) error { return initSidecar(*hosts, *ca, *key, *folder) }
	})
}

func initSidecar(hosts []string, caFile, keyFile, folder string) (err error) {
	if len(hosts) == 0 || caFile == "" || keyFile == "" || folder == "" {
		return badUsage(errors.New("init-sidecar needs --host, --ca, --ca-key and --folder"))
	}
	for i, host := range hosts {
		if hosts[i], err = proxy.ParseHost(strings.TrimSpace(host)); err != nil {
			return badUsage(fmt.Errorf("--host: %w", err))
		}
	}
	ca, err := certs.LoadCA(caFile, keyFile)
	if err != nil {
		return badUsage(fmt.Errorf("--ca and --ca-key: %w", err))
	}
	// Nothing renews it while the pod lives, so it lasts as long as the CA.
	leaf, err := ca.Issue(certs.Request{CommonName: "meshgate-sidecar", Hosts: hosts, NotAfter: ca.Certificate.NotAfter, ServerOnly: true})
	if err != nil {
		return err
	}
	if _, err := leaf.WriteFiles(folder, "tunnel"); err != nil {
		return err
	}
	// The file may hold several CAs, as in a rotation, and the hop trusts them all.
	bundle, err := certs.ReadCertificates(caFile)
	if err != nil {
		return err
	}
	return errors.Join(
		os.WriteFile(filepath.Join(folder, "tunnel-ca.crt"), bundle, 0o644),
		os.WriteFile(filepath.Join(folder, "meshgate.yaml"), []byte(sidecarConfig), 0o644))
}
