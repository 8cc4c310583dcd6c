package main

import (
	"context"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/meshgate/meshgate/internal/certs"
	"github.com/meshgate/meshgate/internal/kube"
	"github.com/meshgate/meshgate/proxy"
)

func sidecarCommand() *cobra.Command {
	cmd := define(&cobra.Command{
		Use:     "sidecar",
		Short:   "Put meshgate into a hop's pod, or take it out",
		Example: "meshgate sidecar add mesh --namespace awx --resumable\nmeshgate sidecar remove mesh --namespace awx",
	}, func(context.Context, []string) error { return usagef("sidecar needs add or remove") })
	add := &cobra.Command{
		Use:   "add NAME",
		Short: "Put the sidecar into the hop of the AWXMeshIngress NAME",
		Long: `Put the sidecar into the hop of the AWXMeshIngress NAME, which restarts the hop, and give it the Service
NAME-meshgate. Run it again to change the sidecar: what you leave out stays as it is.`,
		Example: "meshgate sidecar add mesh --namespace awx --resumable",
	}
	remove := &cobra.Command{
		Use:     "remove NAME",
		Short:   "Take the sidecar out of the hop of the AWXMeshIngress NAME, which restarts the hop",
		Example: "meshgate sidecar remove mesh --namespace awx",
	}
	var sidecar kube.Sidecar
	set := add.Flags()
	set.StringVar(&sidecar.Image, "image", "", "run `IMAGE` (default that of the chart's pods in the namespace)")
	resumable := set.Bool("resumable", false, "hold sites' resumable links; --resumable=false turns that off again")
	set.StringVar(&sidecar.ServiceType, "service-type", "", "make the Service a `TYPE`: ClusterIP (the default), LoadBalancer or NodePort")

	changeHop := func(cmd *cobra.Command, change func(context.Context) error) *cobra.Command {
		set := cmd.Flags()
		set.StringVarP(&sidecar.Namespace, "namespace", "n", "", "find the hop in namespace `NS` (default that of the kubeconfig's context)")
		set.StringVar(&sidecar.Kubeconfig, "kubeconfig", "", "reach the cluster through `FILE` (default kubectl's)")
		set.BoolVar(&sidecar.DryRun, "dry-run", false, "print the changes, and make none")
		return define(cmd, func(ctx context.Context, operands []string) error {
			if len(operands) != 1 {
				return usagef("give the name of one AWXMeshIngress")
			}
			sidecar.Name = operands[0]
			if set.Changed("resumable") {
				sidecar.Resumable = resumable
			}
			if err := sidecar.Prepare(); err != nil {
				return usageError{err}
			}
			return change(ctx)
		})
	}
	cmd.AddCommand(changeHop(add, sidecar.Add), changeHop(remove, sidecar.Remove))
	return cmd
}

// sidecarConfig names the files that [initSidecar] puts beside it.
const sidecarConfig = `listeners: [":8443"]
routes:
  - {host: "*", backends: "127.0.0.1:27199"}
tunnel: {address: ":8443", cert: tunnel.crt, key: tunnel.key, client_ca: tunnel-ca.crt}
`

func initSidecarCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "init-sidecar",
		Short: "Write the certificate and config of a sidecar that holds resumable links",
		Long: `Issue a server certificate for the mesh's name from the mesh CA, and write it in a folder with
meshgate.yaml. It runs as an init container, so that the sidecar itself never has the CA's key.`,
		Example: `meshgate init-sidecar --host mesh.example.com --ca ca/tls.crt --ca-key ca/tls.key --folder /etc/meshgate`,
	}
	hosts := cmd.Flags().StringSlice("host", nil, "put `NAME`, which sites dial, in the certificate; repeatable")
	ca := cmd.Flags().String("ca", "", "read the mesh CA's certificate from `FILE`")
	key := cmd.Flags().String("ca-key", "", "read its key from `FILE`")
	folder := cmd.Flags().String("folder", "", "write the files in `FOLDER`")
	return define(cmd, func(context.Context, []string) error { return initSidecar(*hosts, *ca, *key, *folder) })
}

func initSidecar(hosts []string, caFile, keyFile, folder string) (err error) {
	if len(hosts) == 0 || caFile == "" || keyFile == "" || folder == "" {
		return usagef("init-sidecar needs --host, --ca, --ca-key and --folder")
	}
	for i, host := range hosts {
		if hosts[i], err = proxy.ParseHost(strings.TrimSpace(host)); err != nil {
			return usagef("--host: %w", err)
		}
	}
	ca, err := certs.ReadKeyPair(caFile, keyFile)
	if err != nil {
		return usagef("--ca and --ca-key: %w", err)
	}
	if !ca.Leaf.IsCA {
		return usagef("--ca and --ca-key: %s is not a certificate authority", caFile)
	}
	pair, err := certs.Issue(x509.Certificate{
		Subject:     pkix.Name{CommonName: "meshgate-sidecar"},
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
		NotAfter:    ca.Leaf.NotAfter, // Nothing renews it while the pod lives.
	}, ca, hosts...)
	if err != nil {
		return err
	}
	// The file may hold several CAs, as in a rotation, and the hop trusts them all.
	bundle, err := certs.ReadCertificates(caFile)
	if err != nil {
		return err
	}
	return errors.Join(
		certs.WriteKeyPair(pair, filepath.Join(folder, "tunnel.crt"), filepath.Join(folder, "tunnel.key")),
		os.WriteFile(filepath.Join(folder, "tunnel-ca.crt"), bundle, 0o644),
		os.WriteFile(filepath.Join(folder, "meshgate.yaml"), []byte(sidecarConfig), 0o644))
}
