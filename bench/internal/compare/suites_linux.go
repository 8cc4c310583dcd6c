package compare

var suites = []suite{
	{"passthrough", passthroughSuite},
	{"job", jobSuite},
	{"relay", relaySuite},
	{"tunnel", tunnelSuite},
}
