# Simulates a panel, and fits semTools's longitudinal invariance models to it. Usage: Rscript generate.R
suppressMessages(library(semTools))
setwd(dirname(sub("--file=", "", grep("--file=", commandArgs(), value = TRUE))))
set.seed(1)

n <- 400
panel <- data.frame(arm = rep(c("control", "treated"), n / 2), age = round(rnorm(n), 2))
level <- rnorm(n) + 0.4 * (panel$arm == "treated") + 0.3 * panel$age
loadings <- c(a = 0.8, b = 0.7, c = 0.9, d = 0.6, p = 0.8, q = 0.7, r = 0.9)
stable <- sapply(loadings, function(loading) 0.3 * rnorm(n))
for (wave in 1:3) {
  f <- 0.3 * wave + level + (0.4 + 0.1 * wave) * rnorm(n)
  g <- 0.5 * f + rnorm(n)
  for (item in names(loadings)) {
    drift <- 0.5 * (item == "b" && wave == 3)
    y <- 1 + drift + loadings[[item]] * (if (item %in% letters[1:4]) f else g) + stable[, item] + 0.5 * rnorm(n)
    panel[[paste0(item, wave)]] <- round(y, 2)
  }
}
panel[runif(n) < 0.15, paste0(names(loadings), 3)] <- NA
write.csv(panel, "panel.csv", row.names = FALSE, quote = FALSE, na = "")

construct <- function(name, items) sprintf("%s%d =~ %s", name, 1:3, sapply(1:3, function(wave) paste0(items, wave, collapse = " + ")))
f <- construct("f", letters[1:4])
steps <- list(configural = "", metric = "loadings", scalar = c("loadings", "intercepts"),
              strict = c("loadings", "intercepts", "residuals"))
sequence <- function(name, model, waves = list(f = paste0("f", 1:3)), group = NULL, estimator = "ML", partial = "") {
  fits <- lapply(steps, function(equal) {
    syntax <- measEq.syntax(paste(model, collapse = "\n"), data = panel, ID.fac = "std.lv", meanstructure = TRUE,
                            longFacNames = waves, long.equal = equal, long.partial = partial,
                            group = group, group.equal = if (is.null(group)) "" else equal)
    lavaan(as.character(syntax), data = panel, group = group, missing = "ml", estimator = estimator)
  })
  tests <- sapply(2:4, function(at) lavTestLRT(fits[[at - 1]], fits[[at]])[2, "Chisq diff"])
  measures <- t(sapply(fits, fitMeasures, c("logl", "df")))
  data.frame(case = name, step = names(steps), loglik = measures[, 1], df = measures[, 2], chisq_diff = c(NA, tests))
}
write.csv(rbind(
  sequence("time", f),
  sequence("robust", f, estimator = "MLR"),
  sequence("groups", f, group = "arm"),
  sequence("constructs", c(f, construct("g", c("p", "q", "r"))), list(f = paste0("f", 1:3), g = paste0("g", 1:3))),
  sequence("partial intercept", f, partial = "._f_.ind.2 ~ 1"),
  sequence("partial marker", f, partial = c("f =~ ._f_.ind.1", "._f_.ind.1 ~ 1"))
), "steps.csv", row.names = FALSE, quote = FALSE, na = "")
