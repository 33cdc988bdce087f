/* Asks the kernel, over sock_diag, which user owns the other end of a loopback connection. */
#include "daemon/http/peer_user.h"

#include <arpa/inet.h>
#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <netinet/tcp.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "common/text/text.h"

typedef union socket_address {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
} socket_address;

static bool is_loopback_v4(struct in_addr address) {
    return ntohl(address.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
}

/* The host without its port, its brackets or the spaces that may follow a header's value. */
static phrase strip_host(const char *authority) {
    bool is_bracketed = *authority == '[';
    const char *host = authority + is_bracketed;
    return phrase_format("%.*s", (int)strcspn(host, is_bracketed ? "]" : ": \t"), host);
}

/* Letter case and a final dot make no difference to a host's name. */
static bool names_loopback(const char *authority) {
    phrase host = strip_host(authority);
    struct in_addr v4;
    struct in6_addr v6;
    return strcasecmp(host.text, "localhost") == 0 || strcasecmp(host.text, "localhost.") == 0 ||
           (inet_pton(AF_INET, host.text, &v4) == 1 && is_loopback_v4(v4)) ||
           (inet_pton(AF_INET6, host.text, &v6) == 1 && IN6_IS_ADDR_LOOPBACK(&v6));
}

/* Describes one end of a connection for sock_diag. False unless it is loopback. An IPv6 socket
 * shows an IPv4 address as a mapped one. */
static bool describe_end(const socket_address *end, uint8_t *family, __be16 *port,
                         __be32 words[4]) {
    *port = end->any.sa_family == AF_INET ? end->v4.sin_port : end->v6.sin6_port;
    if (end->any.sa_family == AF_INET6 && !IN6_IS_ADDR_V4MAPPED(&end->v6.sin6_addr)) {
        *family = AF_INET6;
        memcpy(words, &end->v6.sin6_addr, sizeof end->v6.sin6_addr);
        return IN6_IS_ADDR_LOOPBACK(&end->v6.sin6_addr);
    }
    *family = AF_INET;
    words[0] =
        end->any.sa_family == AF_INET ? end->v4.sin_addr.s_addr : end->v6.sin6_addr.s6_addr32[3];
    return is_loopback_v4((struct in_addr){words[0]});
}

static bool describe_other_end(int connection, struct inet_diag_req_v2 *out) {
    socket_address own = {0};
    socket_address other = {0};
    struct inet_diag_sockid *id = &out->id;
    *out = (struct inet_diag_req_v2){.sdiag_protocol = IPPROTO_TCP,
                                     .id.idiag_cookie = {INET_DIAG_NOCOOKIE, INET_DIAG_NOCOOKIE}};
    return getsockname(connection, &own.any, &(socklen_t){sizeof own}) == 0 &&
           getpeername(connection, &other.any, &(socklen_t){sizeof other}) == 0 &&
           describe_end(&own, &out->sdiag_family, &id->idiag_dport, id->idiag_dst) &&
           describe_end(&other, &out->sdiag_family, &id->idiag_sport, id->idiag_src);
}

bool peer_user_find(int connection, const char *host, uid_t *out) {
    struct {
        struct nlmsghdr header;
        struct inet_diag_req_v2 body;
    } question = {.header = {.nlmsg_len = sizeof question,
                             .nlmsg_type = SOCK_DIAG_BY_FAMILY,
                             .nlmsg_flags = NLM_F_REQUEST}};
    struct {
        struct nlmsghdr header;
        struct inet_diag_msg body;
    } answer = {0};
    if (!names_loopback(host) || !describe_other_end(connection, &question.body))
        return false;
    int kernel = socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, NETLINK_SOCK_DIAG);
    if (kernel < 0)
        return false;
    bool is_answered = send(kernel, &question, sizeof question, 0) == sizeof question &&
                       recv(kernel, &answer, sizeof answer, 0) == sizeof answer &&
                       answer.header.nlmsg_type == SOCK_DIAG_BY_FAMILY;
    close(kernel);
    *out = answer.body.idiag_uid;
    /* A socket that has been closed shows as root's. */
    return is_answered && answer.body.idiag_state == TCP_ESTABLISHED &&
           answer.body.idiag_inode != 0;
}
