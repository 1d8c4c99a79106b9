# Writes the numbers that the tests of several penalties expect: Rscript mgcv.R >mgcv.txt
# A line holds a name, the rows and the columns of a table, and its entries row by row.
suppressMessages(library(mgcv))
put <- function(name, table, digits = 11) cat(name, dim(as.matrix(table)), sprintf("%.*g", digits, t(table)), fill = 1e9)

# Lehmer's generator, which the tests repeat.
state <- 1
uniform <- function(n) vapply(1:n, function(i) (state <<- (48271 * state) %% 2147483647) / 2147483647, 0)
normal <- function(n) sqrt(-2 * log(uniform(n))) * cos(2 * pi * uniform(n))
gu_wahba <- function(x) 2 * sin(pi * x[, 1]) + exp(2 * x[, 2]) + 0.2 * x[, 3]^11 * (10 * (1 - x[, 3]))^6 + 10 * (10 * x[, 3])^3 * (1 - x[, 3])^10

put("gu_wahba_error", mean(replicate(200, {
    x <- matrix(uniform(1600), 400)
    y <- gu_wahba(x) + 2 * normal(400)
    fit <- gam(y ~ s(X1) + s(X2) + s(X3) + s(X4), data = data.frame(x), method = "REML")
    sqrt(mean((fitted(fit) - gu_wahba(x))^2))
})))

m <- 120
a <- round(cbind(uniform(m), 24 * uniform(m), normal(m), uniform(m), normal(m), 1:m %% 6), 3)
w <- 1 + 1:m %% 3
o <- round(normal(m) / 4, 3)
eta <- o + sin(5 * a[, 1]) + sin(a[, 2] * pi / 12) + sin(a[, 3] + 3 * a[, 4]) + a[, 5] / 3 + cos(2 * a[, 6]) / 2
responses <- round(cbind(
    binomial = qbinom(uniform(m), 4 * w, plogis(eta)) / (4 * w),
    poisson = qpois(uniform(m), 3 * exp(eta)),
    Gamma = qgamma(uniform(m), 4 * w, 4 * w) * exp(eta),
    gaussian = eta + normal(m) / 2 / sqrt(w)
), 6)
put("a", a)
put("weights", w)
put("offset", o)
put("responses", responses)
rows <- function(a, o) data.frame(a, g = factor(a[, 6], 0:5), o = o)
beyond <- rbind(a[1:6, ], c(1.4, 3, 4, -0.3, 9, 2), c(-0.5, 23.5, 0, 1.5, 0, 0))
put("beyond", beyond)

families <- list(binomial(), poisson(), Gamma("log"), gaussian())
tight <- gam.control(epsilon = 1e-12, scale.est = "pearson", newton = list(conv.tol = 1e-11))
for (k in 1:4) {
    name <- function(part) paste0(part, "_", k - 1)
    data <- cbind(rows(a, o), y = responses[, k])
    fit <- function(formula, ...) suppressWarnings(gam(formula, families[[k]], data, w, method = "REML", control = tight, ...))

    # Thin-plate bases, and a tensor product whose two penalties overlap.
    own <- y ~ s(X1, k = 6) + s(X2, k = 6) + te(X3, X4, k = 3) + offset(o)
    if (k == 1) {
        parts <- fit(own, fit = FALSE)
        put("model_matrix", parts$X[, -1])
        put("first_columns", parts$off - 2)
        for (j in seq_along(parts$S)) put(paste0("penalty_", j - 1), parts$S[[j]], 17)
    }
    found <- fit(own)
    put(name("own_fitted"), fitted(found))
    put(name("own_freedom"), sapply(found$smooth, function(s) sum(found$edf[s$first.para:s$last.para])))

    # The bases of `Additive`.
    found <- fit(y ~ s(X1, bs = "cr", k = 8) + s(X2, bs = "cc", k = 7) + te(X3, X4, k = 4) + X5 + s(g, bs = "re") + offset(o),
        knots = list(X2 = seq(0, 24, 4)))
    put(name("fitted"), fitted(found))
    put(name("freedom"), sapply(found$smooth, function(s) sum(found$edf[s$first.para:s$last.para])))
    put(name("figures"), c(coef(found)[1:2], sqrt(diag(vcov(found))[1:2]), found$sig2))
    put(name("beyond"), do.call(cbind, predict(found, rows(beyond, 0), se.fit = TRUE)))
    put(name("effects"), predict(found, rows(beyond, 0), type = "terms")[, c(2, 3, 4, 1, 5)])
}

# Over-dispersed counts, and amounts with zeros, on the same columns.
counts <- qnbinom(uniform(m), 2, mu = 3 * exp(eta))
claims <- qpois(uniform(m), w * exp(0.7 * eta))
amounts <- round(ifelse(claims > 0, qgamma(uniform(m), pmax(claims, 1) * 7 / 3) * exp(0.3 * eta) / w, 0), 6)
put("more_responses", cbind(counts, amounts))
found <- MASS::glm.nb(counts ~ a + offset(o), weights = w, control = glm.control(1e-14, 200))
put("negative_binomial", c(found$theta, found$twologlik / 2, coef(found), sqrt(diag(vcov(found)))), 13)
for (p in c(1.05, 1.3, 1.9)) {
    found <- gam(amounts ~ a + offset(o), Tweedie(p, "log"), weights = w, control = tight)
    density <- mapply(function(y, mu, w) ldTweedie(y, mu, p, deviance(found) / m / w)[1], amounts, fitted(found), w)
    put(paste0("tweedie_", p), c(sum(residuals(found, "pearson")^2) / (m - 7), sum(density), coef(found), sqrt(diag(vcov(found, dispersion = 1)))), 13)
}
for (k in 1:2) {
    data <- cbind(rows(a, o), y = cbind(counts, amounts)[, k])
    found <- gam(y ~ s(X1, bs = "cr", k = 8) + s(g, bs = "re") + offset(o), list(negbin(2), Tweedie(1.3, "log"))[[k]], data, method = "REML", control = tight)
    put(paste0("more_fitted_", k - 1), fitted(found))
}
