package compare

import (
	"fmt"
	"os"
)

// nginxStreamModule loads the stream module where it is not built in.
func nginxStreamModule() string {
	for _, dir := range []string{"/usr/lib/nginx/modules", "/usr/lib64/nginx/modules"} {
		if _, err := os.Stat(dir + "/ngx_stream_module.so"); err == nil {
			return "load_module " + dir + "/ngx_stream_module.so;"
		}
	}
	return ""
}

// nginxCommand runs NGINX as one process, with this as its stream block.
func (l *lab) nginxCommand(in *instance, stream string) ([]string, error) {
	config, err := in.writeFile("nginx.conf", fmt.Sprintf(`%s
daemon off;
master_process off;
pid %s/nginx.pid;
error_log stderr crit;
events { worker_connections %d; }
stream {
  %s
}
`, nginxStreamModule(), in.dir, 2*l.idle+2000, stream))
	return []string{l.programs[nginx], "-e", "stderr", "-p", in.dir, "-c", config}, err
}

// traefikCommand runs Traefik with this dynamic configuration.
func (l *lab) traefikCommand(in *instance, dynamic string) ([]string, error) {
	routes, err := in.writeFile("routes.yaml", dynamic)
	return []string{
		l.programs[traefik], "--entrypoints.mesh.address=" + in.addr.String(), "--providers.file.filename=" + routes,
		"--providers.file.watch=false", "--global.checknewversion=false", "--global.sendanonymoususage=false", "--log.level=FATAL",
	}, err
}
